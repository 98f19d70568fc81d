"""Fresh names."""

from collections.abc import Iterable

from graphmill.engine.ir.graph import Graph


class Names:
    """Hands out names that were never used before, so one name never means two things across a rewrite."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    @classmethod
    def of(cls, root: Graph) -> "Names":
        """Avoids the name of every node, value and output, at any depth."""
        names = cls()
        for graph in root.graphs():
            names._taken.update(node.name for node in graph.nodes)
            names._taken.update(value.name for value in (*graph.values(), *graph.output_slots))
        return names

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._last_suffix[stem] = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}_{self._last_suffix[stem]}"
        self._taken.add(name)
        return name
