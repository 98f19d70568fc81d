"""Takes out nodes that only pass a value or an ordering on."""

from dataclasses import replace
from itertools import product

from graphmill.engine.ir import Graph, Node, NodeMarks, ValueMarks
from graphmill.engine.ops import stateful as ops
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import Analysis, contradict, stateful_pass

_PASSERS = ("Identity", "StopGradient", "NoOp")
_FEW_LEADERS = 8
_FUSSY = ops.MERGES | ops.VARIABLES | {"ControlTrigger"}
"""Followers to which it matters which node they wait for."""


@stateful_pass
def bypass_identities(graph: Graph, rewrite: Rewriter) -> int:
    """Bypasses Identity, StopGradient and NoOp, unless one is an output, takes a snapshot or guards a branch."""
    analysis, size = Analysis(graph, rewrite), len(graph)
    candidates = [node for node in graph.nodes if node.op in _PASSERS]
    # Along a chain, predecessors would pile up going forwards, and readers going backwards.
    for node in candidates:
        if len(node.control_predecessors) <= _FEW_LEADERS:
            _bypass(node, analysis, rewrite)
    for node in reversed(candidates):
        if node.graph is graph:
            _bypass(node, analysis, rewrite)
    return size - len(graph)


def _bypass(node: Node, analysis: Analysis, rewrite: Rewriter) -> None:
    graph, is_signal = analysis.graph, node.op == "NoOp"
    if node.subgraphs or _is_placed(node) or not (_gives_nothing(node) if is_signal else _is_copy(node, analysis)):
        return
    readers = [reader for value in node.outputs for reader, _ in value.uses]
    if any(successor.is_sink or successor.op in _FUSSY for successor in (*readers, *node.control_successors)):
        return
    if any(reader.op == "NetOutput" for reader in readers) and not analysis.aliases.owns_buffer(node.inputs[0]):
        return  # a result needs a buffer of its own
    producers = [
        predecessor
        for value in node.reads()
        if (predecessor := value.producer) is not None and predecessor.graph is graph
    ]
    if any(predecessor.op in ops.SWITCHES for predecessor in (*producers, *node.control_predecessors)):
        return  # a control edge cannot name one port, so this node is how others wait for a branch
    predecessors, successors = [*producers, *node.control_predecessors], list(node.control_successors)
    if len(predecessors) * len(successors) + len(node.control_predecessors) * len(readers) > len(predecessors) + len(
        successors
    ) + len(readers):
        return  # as a meeting point it saves edges
    for predecessor, successor in (*product(predecessors, successors), *product(node.control_predecessors, readers)):
        graph.add_control(predecessor, successor)
    for reader, port in list(node.output.uses) if readers else ():
        rewrite.set_input(reader, port, node.inputs[0])
    graph.erase(node)


def _is_placed(node: Node) -> bool:
    """Whoever gave it an engine, a stream label or a stage wants it there."""
    return replace(node.marks, cost_us=None, stream_id=None) != NodeMarks()


def _gives_nothing(node: Node) -> bool:
    return not any(value.uses for value in node.outputs)


def _is_copy(node: Node, analysis: Analysis) -> bool:
    """Whether its readers would see the same in its input, whenever they run."""
    if len(node.inputs) != 1 or len(node.outputs) != 1 or (source := node.inputs[0].producer) is None:
        return False
    if node.output.marks != ValueMarks() or node.attrs.get("_device") != source.attrs.get("_device"):
        return False
    return not contradict(node.inputs[0].type, node.output.type) and not analysis.aliases.changes(node.output)
