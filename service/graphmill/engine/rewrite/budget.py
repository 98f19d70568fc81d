"""Keeps count of how much rewrites have grown a model."""

from typing import Self

from graphmill.engine.ir import Node, Value
from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.optimize import OptimizeSpec

_RECORD_BYTES = 16
"""About what a node or a constant takes in a file, besides its names and data."""


class SizeBudget:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._spent = 0
        self.refusals = 0
        """How often `allows` has said no."""
        self.pending = 0
        """The growth in bytes of the rewrite that is under way."""

    @classmethod
    def of(cls, spec: JobSpec) -> Self:
        return cls((spec.optimize or OptimizeSpec()).size_budget)

    def allows(self, nbytes: int, freeing: tuple[Value, ...] = ()) -> bool:
        """Tells whether the model may grow by `nbytes` more, if the constants in `freeing` each lose one reader."""
        freed = sum(value.const.nbytes for value in set(freeing) if value.const is not None and has_one_reader(value))
        fits = self._spent + self.pending + nbytes - freed <= self._limit
        self.refusals += not fits
        return fits

    def settle(self) -> None:
        """Counts the pending growth as spent. What a rewrite saves beyond the spent bytes cannot be spent later."""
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
