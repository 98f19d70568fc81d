"""Makes unique names for new nodes and values."""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter

from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Value


class Names:
    """Returns names that were never used before, so a name means the same thing before and after a rewrite."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    @classmethod
    def of(cls, root: Graph) -> "Names":
        """Returns an instance that avoids the names of all nodes, values and outputs, at any depth."""
        names = cls()
        for graph in root.graphs():
            names._taken.update(map(attrgetter("name"), chain(graph.nodes, graph.values(), graph.output_slots)))
        return names

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._last_suffix[stem] = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}_{self._last_suffix[stem]}"
        self._taken.add(name)
        return name


def tensor_name(value: Value) -> str:
    """Returns the name of an ONNX tensor, or `node:port` for a tensor that has no name."""
    producer = value.producer
    return value.name or ("" if producer is None else f"{producer.name}:{value.port}")
