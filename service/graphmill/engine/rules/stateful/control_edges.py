"""Removes control edges that other edges imply."""

from graphmill.engine.dag.reachability import precedes
from graphmill.engine.ir import Graph, Node
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import stateful_pass


@stateful_pass
def remove_implied_control_edges(graph: Graph, rewrite: Rewriter) -> int:
    """Removes a control edge when a data edge or another path already orders its two nodes."""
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
        implied = [a for a in node.control_predecessors if a in producers or detours.get((number[a], number[node]))]
        for predecessor in implied:
            graph.remove_control(predecessor, node)
            removed += 1
    return removed


def _waits_for_all(node: Node) -> bool:
    """Returns whether a node runs only after all its predecessors. A Merge does not, so no path through it counts."""
    return not has_trait(node, Trait.MERGE) and node.op != "ControlTrigger"
