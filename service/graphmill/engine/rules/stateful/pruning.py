"""Removes nodes that make no difference."""

from graphmill.engine.ir import Graph, Node
from graphmill.engine.ops import stateful as ops
from graphmill.engine.ops.effects import Effect, effect_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import stateful_pass


@stateful_pass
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


@stateful_pass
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
