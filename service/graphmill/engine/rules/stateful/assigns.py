"""Lets a producer write directly into a variable, which saves the Assign's copy."""

from dataclasses import replace

from graphmill.engine.ir import Graph, Node
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import Analysis, contradict, same_type, stateful_pass


@stateful_pass
def remove_assigns(graph: Graph, rewrite: Rewriter) -> int:
    """Removes Assign(variable, value) by letting the value's producer write into the variable."""
    analysis, size = Analysis(graph, rewrite), len(graph)
    for node in graph.nodes:
        if node.op == "Assign" and _is_removable(node, analysis):
            _remove(node, analysis, rewrite)
    return size - len(graph)


def _is_removable(assign: Node, analysis: Analysis) -> bool:
    if len(assign.inputs) != 2 or len(assign.outputs) > 1 or assign.subgraphs:
        return False
    target, value = assign.inputs
    variable = target.producer
    if variable is None or not has_trait(variable, Trait.VARIABLE) or variable.reads() or len(variable.outputs) != 1:
        return False
    if target.sole_reader is not assign or value.sole_reader is not assign or analysis.aliases.is_shared(variable):
        return False
    if value.marks.assign_var_name or any(output.marks.assign_var_name for output in assign.outputs):
        return False
    shape_is_validated = assign.domain == "tensorflow" and assign.attrs.get("validate_shape") is True
    if not same_type(target, value) and (not shape_is_validated or contradict(target.type, value.type)):
        return False
    return analysis.aliases.owns_buffer(value) and assign not in analysis.conditional


def _remove(assign: Node, analysis: Analysis, rewrite: Rewriter) -> None:
    graph, (target, value) = analysis.graph, assign.inputs
    variable, producer = target.producer, value.producer
    assert variable is not None and producer is not None
    predecessors = [
        node
        for node in (*assign.control_predecessors, *variable.control_predecessors)
        if node not in (variable, producer)
    ]
    # The new edges go from the predecessors to the producer, and from there to the variable. They must make no cycle.
    if analysis.may_reach([producer], predecessors, assign) or analysis.may_reach(
        [variable], [producer, *predecessors], assign
    ):
        return
    for predecessor in predecessors:
        graph.add_control(predecessor, producer)
    rewrite.mark(value, replace(value.marks, assign_var_name=variable.name))
    for reader, port in [use for output in assign.outputs for use in output.uses]:
        if reader is graph.sink:
            graph.set_input(reader, port, target)
        else:
            rewrite.set_input(reader, port, target)
    for successor in list(assign.control_successors):
        graph.add_control(variable, successor)
    graph.erase(assign)
    graph.set_inputs(variable, [value])
