"""Holds the nodes that are still to be offered to the rules."""

from heapq import heappop, heappush
from itertools import count, islice

from graphmill.engine.ir import Graph, Node


class Worklist:
    """Returns nodes in stored order, each before its subgraphs, so that new facts reach all later nodes at once."""

    def __init__(self) -> None:
        self._heap: list[tuple[tuple[int, ...], int, Node]] = []
        self._queued: set[Node] = set()
        self._arrival = count()

    def fill(self, root: Graph) -> None:
        """Queues every node of a graph and of its subgraphs, in place of those that were queued."""
        nodes = root.nodes
        self._heap = [((node.position,), next(self._arrival), node) for node in nodes]  # a sorted list is a heap
        self._queued = set(nodes)
        for node in islice(root.all_nodes(), len(nodes), None):
            self.push(node)

    def push(self, node: Node) -> None:
        if node not in self._queued and (place := _place(node)):
            self._queued.add(node)
            heappush(self._heap, (place, next(self._arrival), node))

    def pop(self) -> Node | None:
        """Returns the next node that is still in the model."""
        while self._heap:
            node = heappop(self._heap)[2]
            self._queued.remove(node)
            if node.graph is not None and (node.graph.parent is None or _place(node)):
                return node
        return None


def _place(node: Node) -> tuple[int, ...]:
    """Returns a node's positions from the root graph down, or nothing if it or an enclosing node was removed."""
    place: tuple[int, ...] = ()
    while node.graph is not None:
        place = (node.position, *place)
        if node.graph.parent is None:
            return place
        node = node.graph.parent
    return ()
