"""The nodes that rules have yet to see."""

from heapq import heappop, heappush
from itertools import count

from graphmill.engine.ir import Node


class Worklist:
    """Gives out the earliest node first, and an owner before its subgraphs, so facts flow down in one sweep."""

    def __init__(self) -> None:
        self._heap: list[tuple[tuple[int, ...], int, Node]] = []
        self._queued: set[Node] = set()
        self._arrival = count()

    def push(self, node: Node) -> None:
        if node not in self._queued and (place := _place(node)):
            self._queued.add(node)
            heappush(self._heap, (place, next(self._arrival), node))

    def pop(self) -> Node | None:
        """The next node that is still in the model."""
        while self._heap:
            node = heappop(self._heap)[2]
            self._queued.remove(node)
            if node.graph is not None and (node.graph.parent is None or _place(node)):
                return node
        return None


def _place(node: Node) -> tuple[int, ...]:
    """Positions from the root graph down, or none if the node or one that holds it was removed."""
    place: tuple[int, ...] = ()
    while node.graph is not None:
        place = (node.position, *place)
        if node.graph.parent is None:
            return place
        node = node.graph.parent
    return ()
