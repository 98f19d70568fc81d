"""Builds a vector of sizes with few nodes, from the earliest tensors that have those sizes."""

from math import gcd

import numpy as np

from graphmill.engine.ir import Value
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.operand_checks import is_movable
from graphmill.engine.shapes.dims import Dim, Monomial, Poly, from_terms, terms_of
from graphmill.engine.shapes.facts import Fact, Shape, fact_of

Place = tuple[Value, int]


class ShapeBuilder:
    """Builds sizes only from the sources that were added so far. Add them in a runnable order."""

    def __init__(self, rewrite: Rewriter) -> None:
        self._rewrite = rewrite
        self.known: set[Fact] = set()
        """The facts of the sources. A later value with one of these facts adds nothing."""
        self._shaped: dict[Shape, Value] = {}
        """The first tensor with each shape."""
        self._axes: dict[Dim, Place] = {}
        """The first tensor and axis with each dim."""
        self._vectors: dict[Shape, Value] = {}
        self._scalars: dict[Dim, Value] = {}
        self._elements: dict[Dim, Place] = {}
        """The first vector and index with each entry."""
        self._by_variable_part: dict[Dim, Dim] = {}
        """The first available dim with each variable part, which is the dim without its constant term."""

    def add_source(self, value: Value) -> None:
        """Makes the dims of a tensor available, and its elements too if they are sizes."""
        if not is_movable(value):
            return
        self.known.add(fact := fact_of(value))
        shape = fact.shape
        if shape is not None and self._shaped.setdefault(shape, value) is value:
            for axis, dim in enumerate(shape):
                self._axes.setdefault(dim, (value, axis))
                self._by_variable_part.setdefault(_variable_part(dim), dim)
        self._add_entries(value, fact.entries)

    def _add_entries(self, value: Value, entries: Shape | None) -> Value:
        fact = fact_of(value)
        if entries is None or fact.dtype != "int64" or fact.shape is None or len(fact.shape) > 1:
            return value
        if fact.shape:
            self._vectors.setdefault(entries, value)
        for index, entry in enumerate(entries):
            self._by_variable_part.setdefault(_variable_part(entry), entry)
            if fact.shape:
                self._elements.setdefault(entry, (value, index))
            else:
                self._scalars.setdefault(entry, value)
        return value

    def can_build(self, dim: Dim) -> bool:
        if isinstance(dim, int) or _variable_part(dim) in self._by_variable_part:
            return True
        return all(_monomial((item,)) in self._by_variable_part for monomial in dim.terms for item in monomial)

    def scalar(self, dim: Dim) -> Value:
        if dim not in self._scalars:
            if dim not in self._elements:
                self.vector(fact_of(self._axes[dim][0]).shape or () if dim in self._axes else (dim,))
            vector, index = self._elements[dim]
            self._scalars[dim] = self._rewrite.op("Gather", vector, self._rewrite.constant(index, "int64"))
        return self._scalars[dim]

    def vector(self, entries: Shape) -> Value:
        if entries not in self._vectors:
            self._vectors[entries] = self._add_entries(self._new_vector(entries), entries)
        return self._vectors[entries]

    def _new_vector(self, entries: Shape) -> Value:
        rewrite = self._rewrite
        if all(isinstance(entry, int) for entry in entries):
            return rewrite.constant(np.array(entries, "int64"))
        if entries in self._shaped:
            return rewrite.op("Shape", self._shaped[entries])
        if (picked := self._picked_from_one_source(entries)) is not None:
            return picked
        if len(entries) == 1:
            return self._element(entries[0])
        return rewrite.op("Concat", *map(self.vector, self._pieces(entries)), axis=0)

    def _picked_from_one_source(self, entries: Shape) -> Value | None:
        """Returns the entries taken from one vector or from the shape of one tensor, if one has them all."""
        first = next(entry for entry in entries if not isinstance(entry, int))
        if first in self._elements:
            available = fact_of(self._elements[first][0]).entries or ()
            if all(entry in available for entry in entries):
                return self._gather(self._elements[first][0], available, entries)
        if first not in self._axes:
            return None
        tensor, axis = self._axes[first]
        shape, start = fact_of(tensor).shape or (), axis - entries.index(first)
        if self._rewrite.opset >= 15 and start >= 0 and shape[start : start + len(entries)] == entries:
            return self._rewrite.op("Shape", tensor, start=start, end=start + len(entries))
        if len(entries) == 1 and self._built_neighbour(first) is not None:
            return None
        return self._gather(self.vector(shape), shape, entries) if all(e in shape for e in entries) else None

    def _gather(self, vector: Value, available: Shape, entries: Shape) -> Value:
        return self._rewrite.op("Gather", vector, self._rewrite.ints([available.index(entry) for entry in entries]))

    def _pieces(self, entries: Shape) -> list[Shape]:
        """Returns the pieces to concatenate: the longest that are constant or already built, or else single entries."""
        chosen, start = [], 0
        while start < len(entries):
            pieces = (entries[start:end] for end in range(len(entries), start + 1, -1))
            ready = (p for p in pieces if p in self._vectors or all(isinstance(entry, int) for entry in p))
            chosen.append(next(ready, entries[start : start + 1]))
            start += len(chosen[-1])
        return chosen

    def _element(self, dim: Dim) -> Value:
        rewrite = self._rewrite
        if dim in self._scalars:
            return rewrite.op("Reshape", self._scalars[dim], rewrite.ints([1]))
        base = self._built_neighbour(dim) or self._by_variable_part.get(_variable_part(dim), _variable_part(dim))
        if base != dim:
            return self._combined("Add", base, dim - base)
        terms = sorted(terms_of(dim).items(), key=lambda term: [item.serial for item in term[0]])
        if (factor := gcd(*terms_of(dim).values())) > 1 and self.can_build(part := _scaled_down(dim, factor)):
            return self._combined("Mul", part, factor)
        monomial, factor = terms[-1]
        if len(terms) > 1:
            return self._combined("Add", dim - _monomial(monomial) * factor, _monomial(monomial) * factor)
        if factor != 1:
            return self._combined("Mul", _monomial(monomial), factor)
        return self._combined("Mul", _monomial(monomial[:-1]), _monomial(monomial[-1:]))

    def _built_neighbour(self, dim: Dim) -> Dim | None:
        """Returns a dim that is already built and differs from this one by a constant."""
        base = self._by_variable_part.get(_variable_part(dim), dim)
        return base if base != dim and (base,) in self._vectors else None

    def _combined(self, op: str, first: Dim, second: Dim) -> Value:
        return self._rewrite.op(op, self.vector((first,)), self.vector((second,)))


def _variable_part(dim: Dim) -> Dim:
    return dim - terms_of(dim).get((), 0)


def _monomial(monomial: Monomial) -> Dim:
    return Poly({monomial: 1})


def _scaled_down(dim: Dim, divisor: int) -> Dim:
    return from_terms({monomial: factor // divisor for monomial, factor in terms_of(dim).items()})
