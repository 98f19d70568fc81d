"""Takes out nodes that only pass a value or an ordering on."""

from dataclasses import replace
from itertools import product

from graphmill.engine.ir import Graph, Node, NodeMarks, ValueMarks, ops
from graphmill.engine.passes import Rewriter
from graphmill.engine.passes.stateful.analysis import Analysis, contradict, stateful_pass

_PASSERS = ("Identity", "StopGradient", "NoOp")
_FEW_LEADERS = 8
_FUSSY = ops.MERGES | ops.VARIABLES | {"ControlTrigger"}
"""Followers to which it matters which node they wait for."""


@stateful_pass(priority=10)
def bypass_identities(graph: Graph, rewrite: Rewriter) -> int:
    """Bypasses Identity, StopGradient and NoOp, unless one is an output, takes a snapshot or guards a branch."""
    analysis, size = Analysis(graph, rewrite), len(graph)
    candidates = [node for node in graph.nodes if node.op in _PASSERS]
    # Along a chain, leaders would pile up going forwards, and readers going backwards.
    for node in candidates:
        if len(node.after) <= _FEW_LEADERS:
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
    if any(follower.is_sink or follower.op in _FUSSY for follower in (*readers, *node.before)):
        return
    if any(reader.op == "NetOutput" for reader in readers) and not analysis.aliases.owns_buffer(node.inputs[0]):
        return  # a result needs a buffer of its own
    producers = [leader for value in node.reads() if (leader := value.producer) is not None and leader.graph is graph]
    if any(leader.op in ops.SWITCHES for leader in (*producers, *node.after)):
        return  # a control edge cannot name one port, so this node is how others wait for a branch
    leaders, followers = [*producers, *node.after], list(node.before)
    if len(leaders) * len(followers) + len(node.after) * len(readers) > len(leaders) + len(followers) + len(readers):
        return  # as a meeting point it saves edges
    for leader, follower in (*product(leaders, followers), *product(node.after, readers)):
        graph.add_control(leader, follower)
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
