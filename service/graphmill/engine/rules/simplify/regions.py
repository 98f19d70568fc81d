"""Connected groups of nodes that a rule rewrites as a whole."""

from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter

from graphmill.engine.ir import Node, Value

_MAX_NODES = 48


def region_around(
    seeds: Iterable[Node], belongs: Callable[[Node], bool], links: Callable[[Node], list[Value]]
) -> list[Node]:
    """The seeds and the nodes joined to them through each one's `links`, in a runnable order. Empty if too large."""
    found = dict.fromkeys(seeds)
    pending = list(found)
    while pending:
        node = pending.pop()
        if len(found) > _MAX_NODES or any(len(value.uses) > _MAX_NODES for value in node.outputs):
            return []
        readers = [reader for value in node.outputs for reader, _ in value.uses if value in links(reader)]
        for other in (*(value.producer for value in links(node)), *readers):
            if other is not None and other not in found and other.graph is node.graph and belongs(other):
                found[other] = None
                pending.append(other)
    needs = {node: [value.producer for value in node.inputs if value.producer in found] for node in found}
    return [node for node in TopologicalSorter(needs).static_order() if node is not None]
