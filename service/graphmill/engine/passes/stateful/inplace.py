"""Lets elementwise ops reuse their input's buffer, and whole chains of them compute inside a variable."""

from dataclasses import replace

from graphmill.engine.ir import Graph, Node, Value, ops
from graphmill.engine.passes import Rewriter, graph_pass
from graphmill.engine.passes.stateful.analysis import Analysis
from graphmill.engine.passes.stateful.assigns import same_type, write_into

_STATELESS = ops.PURE | ops.RANDOM | ops.INPUTS


@graph_pass(dialects=ops.DIALECTS, priority=80)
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


@graph_pass(dialects=ops.DIALECTS, priority=81)
def carry_variable_writes(graph: Graph, rewrite: Rewriter) -> int:
    """Where an in-place output is written into a variable, lets its input's producer write there too."""
    written = [value for node in graph.nodes for value in node.outputs if value.marks.assign_var_name]
    if not written:
        return 0
    analysis, timeless, carried = Analysis(graph, rewrite), _timeless(graph), 0
    for value in written:  # each input that is carried is appended, and so revisited
        if (source := _carry(value, timeless, analysis, rewrite)) is not None:
            written.append(source)
            carried += 1
    return carried


def _may_reuse(output: Value, port: int, analysis: Analysis) -> bool:
    node = output.producer
    assert node is not None
    source = node.input(port)
    if source.sole_reader is not node or source.marks.assign_var_name:
        return False
    return same_type(source, output) and analysis.aliases.owns_buffer(source)


def _carry(value: Value, timeless: set[Node], analysis: Analysis, rewrite: Rewriter) -> Value | None:
    node, port, variable = value.producer, value.marks.inplace_input, value.marks.assign_var_name
    if node is None or port is None or variable is None or not _may_reuse(value, port, analysis):
        return None
    source = node.inputs[port]
    others = [read for read in node.reads() if read is not source]
    if node in analysis.conditional or any(analysis.aliases.may_be_in(read, variable) for read in others):
        return None
    if any(output.marks.inplace_input == port for output in node.outputs if output is not value):
        return None
    if source.producer is not None and any(analysis.aliases.may_be_in(v, variable) for v in source.producer.reads()):
        return None
    leaders = [leader for leader in node.predecessors() if leader in node.after or leader not in timeless]
    return source if write_into(variable, source, leaders, node, analysis, rewrite) else None


def _timeless(graph: Graph) -> set[Node]:
    """Nodes that touch no state and stand for no control edge, so that a write need not wait for them."""
    found: set[Node] = set()
    for node in graph.nodes:
        sources = (value.producer for value in node.reads())
        if node.op in _STATELESS and not node.after and all(source in found for source in sources):
            found.add(node)
    return found
