"""Keeps count of how much rewrites have grown a model."""

from typing import Self

from graphmill.engine.ir import Node, Value
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.optimize import OptimizeSpec

_RECORD_BYTES = 16
"""About what a node or a constant takes in a file, besides its names and data."""
_SMALL_GROWTH = 1024


class SizeBudget:
    def __init__(self, limit: int, *, keeps_size: bool = False) -> None:
        """With `keeps_size`, only lowerings may use the limit. Others may spend a little of what was saved before."""
        self._limit, self._keeps_size = limit, keeps_size
        self._spent = self._saved = 0
        self.refusals = 0
        """How often `allows` has said no."""
        self.pending = 0
        """The growth in bytes of the rewrite that is under way."""
        self.is_lowering = False
        """Whether that rewrite is needed to fit the target."""

    @classmethod
    def of(cls, spec: JobSpec) -> Self:
        keeps_size = spec.compress is not None and spec.compress.goal == "size"
        return cls((spec.optimize or OptimizeSpec()).size_budget, keeps_size=keeps_size)

    def allows(self, nbytes: int, freeing: tuple[Value, ...] = ()) -> bool:
        """Tells whether the model may grow by `nbytes` more, if the constants in `freeing` each lose one reader."""
        freed = sum(value.const.nbytes for value in set(freeing) if value.const is not None and has_one_reader(value))
        room = self._limit - self._spent
        if self._keeps_size and not self.is_lowering:
            room = min(room, max(self._saved, 0), _SMALL_GROWTH)
        fits = self.pending + nbytes - freed <= room
        self.refusals += not fits
        return fits

    def settle(self) -> None:
        """Counts the pending growth as spent. What a rewrite saves beyond the spent bytes cannot be spent later."""
        self._saved -= self.pending
        self._spent, self.pending = max(0, self._spent + self.pending), 0


def constant_bytes(value: Value) -> int:
    return _RECORD_BYTES + len(value.name) + (0 if value.const is None else value.const.nbytes)


def node_bytes(node: Node) -> int:
    """Returns the size of the constants that a node holds, plus the least that constants in its place would take."""
    total = _RECORD_BYTES
    for value in node.outputs:
        total += constant_bytes(value)
    for subgraph in node.subgraphs.values():
        total += sum(constant_bytes(value) for graph in subgraph.graphs() for value in graph.values())
    return total


def has_one_reader(value: Value) -> bool:
    readers = (node for node, _ in value.uses)
    first = next(readers, None)
    return all(node is first for node in readers)
