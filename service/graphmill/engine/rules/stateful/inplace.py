"""Lets elementwise ops reuse their input's buffer, and whole chains of them compute inside a variable."""

from dataclasses import replace

from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.ops import stateful as ops
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import Analysis, stateful_pass
from graphmill.engine.rules.stateful.assigns import same_type

_STATELESS = ops.PURE | ops.RANDOM | ops.INPUTS


@stateful_pass
def mark_in_place(graph: Graph, rewrite: Rewriter) -> int:
    """Marks the output of an elementwise op as free to reuse an input that nothing else reads."""
    analysis, marked = Analysis(graph, rewrite), 0
    for node in graph.nodes:
        if node.op not in ops.ELEMENTWISE or len(node.outputs) != 1 or node.output.marks.inplace_input is not None:
            continue
        port = next((p for p in range(len(node.inputs)) if _may_reuse(node.output, p, analysis)), None)
        if port is not None:
            rewrite.mark(node.output, replace(node.output.marks, inplace_input=port))
            marked += 1
    return marked


@stateful_pass
def carry_variable_writes(graph: Graph, rewrite: Rewriter) -> int:
    """Where an in-place output is written into a variable, lets its input's producer write there too."""
    written = [value for node in graph.nodes for value in node.outputs if value.marks.assign_var_name]
    if not written:
        return 0
    analysis, timeless = Analysis(graph, rewrite), _timeless(graph)
    return sum(_carry_back(value, timeless, analysis, rewrite) for value in written)


def _may_reuse(output: Value, port: int, analysis: Analysis) -> bool:
    node = output.producer
    assert node is not None
    source = node.input(port)
    if source.sole_reader is not node or source.marks.assign_var_name:
        return False
    return same_type(source, output) and analysis.aliases.owns_buffer(source)


def _carry_back(value: Value, timeless: set[Node], analysis: Analysis, rewrite: Rewriter) -> int:
    """Revisit each producer along one chain. The first write then waits for all that the later ones did."""
    variable, predecessors, carried = value.marks.assign_var_name or "", dict[Node, None](), 0
    while (node := value.producer) and (source := _reused_input(value, variable, analysis)) and source.producer:
        needed = (other for other in node.predecessors() if other in node.control_predecessors or other not in timeless)
        added = [other for other in needed if other is not source.producer and other not in predecessors]
        predecessors.update(dict.fromkeys(added))
        if analysis.may_reach([source.producer], predecessors, node):
            for other in added:
                del predecessors[other]
            break
        rewrite.mark(source, replace(source.marks, assign_var_name=variable))
        value, carried = source, carried + 1
    assert value.producer is not None
    for predecessor in predecessors:
        analysis.graph.add_control(predecessor, value.producer)
    return carried


def _reused_input(value: Value, variable: str, analysis: Analysis) -> Value | None:
    """The input that a value reuses, unless either step needs what the variable held before."""
    node, port = value.producer, value.marks.inplace_input
    if node is None or port is None or node in analysis.conditional or not _may_reuse(value, port, analysis):
        return None
    if any(output.marks.inplace_input == port for output in node.outputs if output is not value):
        return None
    source = node.inputs[port]
    reads = [*node.reads(), *(source.producer.reads() if source.producer else ())]
    return None if any(analysis.aliases.may_be_in(read, variable) for read in reads) else source


def _timeless(graph: Graph) -> set[Node]:
    """Nodes that touch no state and stand for no control edge, so that a write need not wait for them."""
    found: set[Node] = set()
    for node in graph.nodes:
        sources = (value.producer for value in node.reads())
        if node.op in _STATELESS and not node.control_predecessors and all(source in found for source in sources):
            found.add(node)
    return found
