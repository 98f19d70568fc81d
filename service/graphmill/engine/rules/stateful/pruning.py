"""Removes nodes that affect no output and no variable."""

from graphmill.engine.ir import Graph, Node
from graphmill.engine.ops import Effect, Trait, has_trait
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.stateful.analysis import stateful_pass


@stateful_pass
def remove_unlinked_nodes(graph: Graph, rewrite: Rewriter) -> int:
    """Removes nodes that have no edges and no effect, and are not inputs or outputs."""
    unlinked = [
        node for node in graph.nodes if _is_unused(node, rewrite) and not node.control_predecessors and not node.reads()
    ]
    for node in unlinked:
        graph.erase(node)
    return len(unlinked)


@stateful_pass
def prune_to_outputs(graph: Graph, rewrite: Rewriter) -> int:
    """Removes nodes on which no output and no side effect depends."""
    removed = 0
    for node in reversed(graph.nodes):
        if _is_unused(node, rewrite):
            graph.erase(node)
            removed += 1
    return removed


def _is_unused(node: Node, rewrite: Rewriter) -> bool:
    if node.control_successors or any(value.uses for value in node.outputs):
        return False
    return effect_of(node, rewrite.model) is (Effect.READS if has_trait(node, Trait.VARIABLE) else Effect.PURE)
