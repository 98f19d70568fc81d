"""Lets elementwise ops reuse their input's buffer, and lets chains of such ops compute inside a variable."""

from dataclasses import replace

from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.ops import STATEFUL, Effect, Trait, has_trait, ops_with, ops_with_effect
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import Analysis, same_type, stateful_pass

_STATELESS = ops_with_effect(Effect.PURE, Effect.RANDOM, domain=STATEFUL) | ops_with(Trait.INPUT, domain=STATEFUL)


@stateful_pass
def mark_in_place(graph: Graph, rewrite: Rewriter) -> int:
    """Lets an elementwise op write its output over an input that no other node reads."""
    analysis, marked = Analysis(graph, rewrite), 0
    for node in graph.nodes:
        if not has_trait(node, Trait.IN_PLACE) or len(node.outputs) != 1 or node.output.marks.inplace_input is not None:
            continue
        port = next((p for p in range(len(node.inputs)) if _may_reuse(node.output, p, analysis)), None)
        if port is not None:
            rewrite.mark(node.output, replace(node.output.marks, inplace_input=port))
            marked += 1
    return marked


@stateful_pass
def carry_variable_writes(graph: Graph, rewrite: Rewriter) -> int:
    """If an in-place op writes into a variable, lets the producer of its input write there too."""
    written = [value for node in graph.nodes for value in node.outputs if value.marks.assign_var_name]
    if not written:
        return 0
    analysis, independent = Analysis(graph, rewrite), _state_independent_nodes(graph)
    return sum(_carry_back(value, independent, analysis, rewrite) for value in written)


def _may_reuse(output: Value, port: int, analysis: Analysis) -> bool:
    node = output.producer
    assert node is not None
    source = node.input(port)
    if source.sole_reader is not node or source.marks.assign_var_name:
        return False
    return same_type(source, output) and analysis.aliases.owns_buffer(source)


def _carry_back(value: Value, independent: set[Node], analysis: Analysis, rewrite: Rewriter) -> int:
    """Marks the earlier values of an in-place chain as written into the variable, and returns how many.

    The variable is then overwritten earlier, so the first marked node must wait for the later nodes' predecessors.
    """
    variable, predecessors, carried = value.marks.assign_var_name or "", dict[Node, None](), 0
    while (node := value.producer) and (source := _reused_input(value, variable, analysis)) and source.producer:
        needed = (
            other for other in node.predecessors() if other in node.control_predecessors or other not in independent
        )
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
    """Returns the input whose buffer a value reuses, if that input may be written into the variable too.

    It may not if its producer or its reader needs the variable's old contents.
    """
    node, port = value.producer, value.marks.inplace_input
    if node is None or port is None or node in analysis.conditional or not _may_reuse(value, port, analysis):
        return None
    if any(output.marks.inplace_input == port for output in node.outputs if output is not value):
        return None
    source = node.inputs[port]
    reads = [*node.reads(), *(source.producer.reads() if source.producer else ())]
    return None if any(analysis.aliases.may_be_in(read, variable) for read in reads) else source


def _state_independent_nodes(graph: Graph) -> set[Node]:
    """Returns the nodes that depend on no state and no control edge. A write need not wait for them."""
    found: set[Node] = set()
    for node in graph.nodes:
        sources = (value.producer for value in node.reads())
        if node.op in _STATELESS and not node.control_predecessors and all(source in found for source in sources):
            found.add(node)
    return found
