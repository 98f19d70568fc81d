"""Holds the nodes that are still to be offered to the rules."""

from heapq import heappop, heappush
from itertools import count, islice

from graphmill.engine.ir import Graph, Node

_Entry = tuple[tuple[int, ...], int, Node]


class Worklist:
    """Returns nodes in stored order, each before its subgraphs, so that new facts reach all later nodes at once."""

    def __init__(self) -> None:
        self._filled: list[_Entry] = []
        """The root graph's nodes, last first. Taking them from a heap would cost more than most rules do."""
        self._heap: list[_Entry] = []
        self._queued: set[Node] = set()
        self._arrival = count()

    def fill(self, root: Graph) -> None:
        """Queues every node of a graph and of its subgraphs, in place of those that were queued."""
        nodes = root.nodes
        self._filled = [((node.position,), next(self._arrival), node) for node in nodes]
        self._filled.reverse()
        self._heap, self._queued = [], set(nodes)
        for node in islice(root.all_nodes(), len(nodes), None):
            self.push(node)

    def push(self, node: Node) -> None:
        if node not in self._queued and (place := _place(node)):
            self._queued.add(node)
            heappush(self._heap, (place, next(self._arrival), node))

    def pop(self) -> Node | None:
        """Returns the next node that is still in the model."""
        filled, heap = self._filled, self._heap
        while filled or heap:
            node = (heappop(heap) if heap and (not filled or heap[0] < filled[-1]) else filled.pop())[2]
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
