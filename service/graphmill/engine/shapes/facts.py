"""Facts: what inference has proved about a value's dtype, shape and elements."""

from collections.abc import Hashable, Iterable, Sequence
from math import prod
from typing import NamedTuple, cast

import numpy as np

from graphmill.engine.ir import Array, Node, Tensor, Value
from graphmill.engine.shapes.dims import Dim, Poly, broadcast, symbol

Shape = tuple[Dim, ...]
TRACKED_DTYPES = frozenset({"int64", "int32", "bool"})
MAX_TRACKED = 64
_FEW_ELEMENTS = 16


class Fact(NamedTuple):
    """What is proved about a value. A dtype of None may be any dtype, and a shape of None may have any rank."""

    dtype: str | None = None
    shape: Shape | None = None
    entries: tuple[Dim, ...] | None = None
    """The elements in row-major order. They are tracked only for small integer and boolean tensors."""

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, or None unless all its dims are numbers."""
        return None if self.shape is None or Poly in map(type, self.shape) else cast("tuple[int, ...]", self.shape)

    @property
    def ints(self) -> list[int] | None:
        """The entries, or None unless they are all numbers."""
        return None if self.entries is None or Poly in map(type, self.entries) else cast("list[int]", [*self.entries])

    def array(self) -> Array | None:
        """Returns the elements in the value's shape and dtype, or None unless they are all known numbers."""
        return None if (ints := self.ints) is None else np.array(ints, self.dtype).reshape(self.static_shape or ())

    def grid(self) -> Array | None:
        """Returns the entries as an object array of the value's shape, or None if they are not tracked."""
        shape = None if self.entries is None else self.static_shape
        return None if shape is None else np.array(self.entries, object).reshape(shape)


UNKNOWN = Fact()


def fact_of(value: Value) -> Fact:
    """Returns what is proved about a value. The fact of a constant is computed on first use."""
    fact: Fact | None = value.fact
    if fact is None:
        if value.const is None:
            return UNKNOWN
        fact = value.fact = constant_fact(value.const)
    return fact


def dtype_of(value: Value) -> str | None:
    """Returns the proved dtype of a value, or None."""
    return fact_of(value).dtype


def shape_of(value: Value) -> Shape | None:
    """Returns the proved shape of a value, or None if its rank is unknown."""
    return fact_of(value).shape


def rank_of(value: Value) -> int | None:
    """Returns the proved rank of a value, or None."""
    shape = fact_of(value).shape
    return None if shape is None else len(shape)


def first_dtype(facts: Iterable[Fact]) -> str | None:
    """Returns the first dtype that is known, for values that must all have the same dtype."""
    for fact in facts:
        if fact.dtype:
            return fact.dtype
    return None


def unknown_dims_fact(node: Node) -> Fact:
    """Returns the fact of an output that has the dtype and the rank of the first input, but unknown dims."""
    source = fact_of(node.inputs[0])
    return Fact(source.dtype, None if source.shape is None else own_shape(node.output, len(source.shape)))


def constant_fact(tensor: Tensor) -> Fact:
    """Returns the fact of a constant. Its elements are read only if they are tracked."""
    dtype, shape = tensor.dtype, tensor.shape
    if not is_trackable(dtype, shape):
        return Fact(dtype, shape)
    elements = tensor.numpy().ravel().tolist()
    return Fact(dtype, shape, tuple(map(int, elements) if dtype == "bool" else elements))


def vector_fact(dtype: str | None, entries: Sequence[Dim]) -> Fact:
    """Returns the fact of a tensor of rank 1 with these elements."""
    shape = (len(entries),)
    return Fact(dtype, shape, tuple(entries) if is_trackable(dtype, shape) else None)


def grid_fact(dtype: str | None, grid: Array | Dim) -> Fact:
    """Returns the fact of a tensor whose elements are the dims in `grid`."""
    array = np.asarray(grid, object)
    return Fact(dtype, array.shape, tuple(array.ravel().tolist()) if is_trackable(dtype, array.shape) else None)


def is_trackable(dtype: str | None, shape: Sequence[int] | None) -> bool:
    """Returns whether a tensor is an integer or boolean one that is small enough to have its elements tracked."""
    return dtype in TRACKED_DTYPES and shape is not None and prod(shape) <= MAX_TRACKED


def own_dim(value: Value, axis: int) -> Dim:
    """Returns the symbol for a dim of the value about which nothing is known."""
    return symbol(("dim", value, axis))


def own_entry(value: Value, index: int, dtype: str | None) -> Dim:
    """Returns the symbol for an element of the value about which nothing is known."""
    return symbol(("entry", value, index), 0 if dtype == "bool" else None)


def own_shape(value: Value, rank: int) -> Shape:
    """Returns a shape of this rank for a value whose dims are all unknown."""
    return tuple([own_dim(value, axis) for axis in range(rank)])


def broadcast_shapes(shapes: Iterable[Shape | None]) -> Shape | None:
    """Returns the shape that these shapes broadcast to, or None if a rank is unknown."""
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


def kind_of(node: Node) -> Hashable:
    """Returns a key of a node's op, its attributes, the types of its operands, and its small constants.

    A costly decision is made once for all nodes of one kind.
    """
    outputs = tuple(bool(value.uses) for value in node.outputs)
    return node.domain, node.op, repr(node.attrs), outputs, tuple(map(_operand, node.inputs))


def has_large_constant(node: Node) -> bool:
    """Checks whether a node reads a constant whose elements its kind leaves out."""
    return any(value.const is not None and value.const.size > _FEW_ELEMENTS for value in node.inputs)


def _operand(value: Value) -> Hashable:
    const = value.const
    if const is None:
        fact = fact_of(value)
        return fact.dtype, fact.shape, tuple(fact.ints or ())
    return const.dtype, const.shape, const.size > _FEW_ELEMENTS or const.numpy().tobytes()
