"""What is proved about a value."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple, cast

import numpy as np

from graphmill.engine.ir import Array, Tensor, Value
from graphmill.engine.shapes.dims import Dim, Poly, broadcast, symbol

Shape = tuple[Dim, ...]
TRACKED_DTYPES = frozenset({"int64", "int32", "bool"})
MAX_TRACKED = 64


class Fact(NamedTuple):
    """A dtype of None may be any type, and a shape of None any rank."""

    dtype: str | None = None
    shape: Shape | None = None
    entries: tuple[Dim, ...] | None = None
    """The elements of a small integer or boolean tensor, flattened."""

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        return None if self.shape is None or Poly in map(type, self.shape) else cast("tuple[int, ...]", self.shape)

    @property
    def ints(self) -> list[int] | None:
        """The entries, if they are all numbers."""
        return None if self.entries is None or Poly in map(type, self.entries) else cast("list[int]", [*self.entries])

    def grid(self) -> Array | None:
        """The entries in their shape, as an array of objects."""
        shape = self.static_shape
        return None if self.entries is None or shape is None else np.array(self.entries, object).reshape(shape)


UNKNOWN = Fact()


def fact_of(value: Value) -> Fact:
    fact: Fact | None = value.fact
    if fact is None:
        if value.const is None:
            return UNKNOWN
        fact = value.fact = constant_fact(value.const)
    return fact


def dtype_of(value: Value) -> str | None:
    return fact_of(value).dtype


def shape_of(value: Value) -> Shape | None:
    return fact_of(value).shape


def rank_of(value: Value) -> int | None:
    shape = fact_of(value).shape
    return None if shape is None else len(shape)


def constant_fact(tensor: Tensor) -> Fact:
    tracked = is_trackable(tensor.dtype, tensor.shape)
    return Fact(tensor.dtype, tensor.shape, tuple(map(int, tensor.numpy().ravel().tolist())) if tracked else None)


def grid_fact(dtype: str | None, grid: Array | Dim) -> Fact:
    array = np.asarray(grid, object)
    return Fact(dtype, array.shape, tuple(array.ravel().tolist()) if is_trackable(dtype, array.shape) else None)


def is_trackable(dtype: str | None, shape: Sequence[int] | None) -> bool:
    return dtype in TRACKED_DTYPES and shape is not None and prod(shape) <= MAX_TRACKED


def own_dim(value: Value, axis: int) -> Dim:
    """The symbol for a dim about which nothing is known."""
    return symbol(("dim", value, axis))


def own_entry(value: Value, index: int, dtype: str | None) -> Dim:
    """The symbol for an element about which nothing is known."""
    return symbol(("entry", value, index), 0 if dtype == "bool" else None)


def own_shape(value: Value, rank: int) -> Shape:
    return tuple(own_dim(value, axis) for axis in range(rank))


def broadcast_shapes(shapes: Iterable[Shape | None]) -> Shape | None:
    result: Shape = ()
    for shape in shapes:
        if shape is None:
            return None
        if not result:
            result = shape
        elif shape and shape != result:
            rank = max(len(result), len(shape))
            result = tuple(map(broadcast, (1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape))
    return result
