"""Removes nodes that only pass on a value or an ordering."""

from dataclasses import replace
from itertools import product

from graphmill.engine.ir import Graph, Node, NodeMarks, ValueMarks
from graphmill.engine.ops import STATEFUL, Trait, has_trait, ops_with
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import Analysis, contradict, stateful_pass

_BYPASSED_OPS = ("Identity", "StopGradient", "NoOp")
_FEW_PREDECESSORS = 8
_SENSITIVE_SUCCESSORS = ops_with(Trait.MERGE, Trait.VARIABLE, domain=STATEFUL) | {"ControlTrigger"}
"""Ops whose behaviour changes if their direct predecessors do."""


@stateful_pass
def bypass_identities(graph: Graph, rewrite: Rewriter) -> int:
    """Bypasses Identity, StopGradient and NoOp, unless one is an output, takes a snapshot or guards a branch."""
    analysis, size = Analysis(graph, rewrite), len(graph)
    candidates = [node for node in graph.nodes if node.op in _BYPASSED_OPS]
    # Bypassing a chain from its start accumulates predecessors, and from its end accumulates readers. Either alone
    # could take quadratic time, so the forward sweep leaves nodes with many predecessors to the backward sweep.
    for node in candidates:
        if len(node.control_predecessors) <= _FEW_PREDECESSORS:
            _bypass(node, analysis, rewrite)
    for node in reversed(candidates):
        if node.graph is graph:
            _bypass(node, analysis, rewrite)
    return size - len(graph)


def _bypass(node: Node, analysis: Analysis, rewrite: Rewriter) -> None:
    graph, is_no_op = analysis.graph, node.op == "NoOp"
    if node.subgraphs or _is_placed(node) or not (_has_no_readers(node) if is_no_op else _is_copy(node, analysis)):
        return
    readers = [reader for value in node.outputs for reader, _ in value.uses]
    if any(
        successor.is_sink or successor.op in _SENSITIVE_SUCCESSORS for successor in (*readers, *node.control_successors)
    ):
        return
    if any(reader.op == "NetOutput" for reader in readers) and not analysis.aliases.owns_buffer(node.inputs[0]):
        return  # each result of the graph needs its own buffer
    producers = [
        predecessor
        for value in node.reads()
        if (predecessor := value.producer) is not None and predecessor.graph is graph
    ]
    if any(has_trait(predecessor, Trait.SWITCH) for predecessor in (*producers, *node.control_predecessors)):
        return  # a control edge cannot name a Switch's port, so other nodes need this one to wait for a branch
    predecessors, successors = [*producers, *node.control_predecessors], list(node.control_successors)
    added_edges = len(predecessors) * len(successors) + len(node.control_predecessors) * len(readers)
    removed_edges = len(predecessors) + len(successors) + len(readers)
    if added_edges > removed_edges:
        return
    for predecessor, successor in (*product(predecessors, successors), *product(node.control_predecessors, readers)):
        graph.add_control(predecessor, successor)
    for reader, port in list(node.output.uses) if readers else ():
        rewrite.set_input(reader, port, node.inputs[0])
    graph.erase(node)


def _is_placed(node: Node) -> bool:
    """Returns whether the file gives the node a placement, such as an engine, a stream label or a stage."""
    return replace(node.marks, cost_us=None, stream_id=None) != NodeMarks()


def _has_no_readers(node: Node) -> bool:
    return not any(value.uses for value in node.outputs)


def _is_copy(node: Node, analysis: Analysis) -> bool:
    """Returns whether the node's readers could read its input instead, no matter when they run."""
    if len(node.inputs) != 1 or len(node.outputs) != 1 or (source := node.inputs[0].producer) is None:
        return False
    if node.output.marks != ValueMarks() or node.attrs.get("_device") != source.attrs.get("_device"):
        return False
    return not contradict(node.inputs[0].type, node.output.type) and not analysis.aliases.changes(node.output)
