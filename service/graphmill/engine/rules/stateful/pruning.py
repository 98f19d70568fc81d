"""Removes nodes and control edges that make no difference."""

from graphmill.engine.dag.reachability import precedes
from graphmill.engine.ir import Graph, Node
from graphmill.engine.ops import stateful as ops
from graphmill.engine.ops.effects import Effect, effect_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import stateful_pass


@stateful_pass(priority=0)
def remove_unlinked_nodes(graph: Graph, rewrite: Rewriter) -> int:
    """Drops nodes that have no edges and no effect, and are not inputs or outputs."""
    unlinked = [
        node
        for node in graph.nodes
        if _is_needless(node, rewrite) and not node.control_predecessors and not node.reads()
    ]
    for node in unlinked:
        graph.erase(node)
    return len(unlinked)


@stateful_pass(priority=1)
def prune_to_outputs(graph: Graph, rewrite: Rewriter) -> int:
    """Drops what neither an output nor a side effect waits for."""
    removed = 0
    for node in reversed(graph.nodes):
        if _is_needless(node, rewrite):
            graph.erase(node)
            removed += 1
    return removed


def _is_needless(node: Node, rewrite: Rewriter) -> bool:
    if node.control_successors or any(value.uses for value in node.outputs):
        return False
    return effect_of(node, rewrite.model) is (Effect.READS if node.op in ops.VARIABLES else Effect.PURE)


@stateful_pass(priority=20)
def remove_implied_control_edges(graph: Graph, rewrite: Rewriter) -> int:
    """Drops a control edge when a data edge or another path orders its two nodes anyway."""
    nodes = graph.nodes
    waiting = [node for node in nodes if node.control_predecessors and _waits_for_all(node)]
    if not waiting:
        return 0
    number = {node: index for index, node in enumerate(nodes)}
    predecessors = [
        [number[predecessor] for predecessor in node.predecessors()] if _waits_for_all(node) else [] for node in nodes
    ]
    pairs = [
        (number[a], b)
        for node in waiting
        if len(predecessors[b := number[node]]) > 1
        for a in node.control_predecessors
    ]
    detours = precedes(predecessors, pairs, by_detour=True)
    removed = 0
    for node in waiting:
        producers = {value.producer for value in node.reads()}
        for predecessor in [
            a for a in node.control_predecessors if a in producers or detours.get((number[a], number[node]))
        ]:
            graph.remove_control(predecessor, node)
            removed += 1
    return removed


def _waits_for_all(node: Node) -> bool:
    """A Merge may run though a predecessor has not, or never will, so a path through one implies nothing."""
    return node.op not in ops.MERGES and node.op != "ControlTrigger"
