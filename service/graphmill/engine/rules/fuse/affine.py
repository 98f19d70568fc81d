"""Reads BatchNormalization, and Add, Sub, Mul and Div by a constant, as `x * scale + shift`.

Callers check the results for overflow, and turn off NumPy's warnings once around all their arithmetic.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphmill.engine.ir import Array, Node, Value
from graphmill.engine.rewrite.outline import CONSTANT, OutlineTest
from graphmill.engine.rules.fuse.scalars import ARITHMETIC
from graphmill.engine.rules.operand_checks import fits_into
from graphmill.engine.shapes import dtype_of, rank_of

AFFINE_OPS = (*ARITHMETIC, "BatchNormalization")
WIDE_FLOATS = ("float32", "float64")
"""The types in which arithmetic may be reordered. In half precision the order is often chosen to stay in range."""
_FLOATS = ("float16", *WIDE_FLOATS)
_ONE, _ZERO = np.ones(()), np.zeros(())
MAX_SCALE, _MAX_SHIFT = 2.0**24, 256
_ROUNDING_SHIFT = 1024
"""Adding more than this and subtracting it again is a way to round in half precision."""


class Affine(NamedTuple):
    """The map `x * scale + shift`. Both arrays are float64, and broadcast into the shape of `x`."""

    scale: Array = _ONE
    shift: Array = _ZERO

    def then(self, later: "Affine") -> "Affine":
        scale, shift = self if later.scale is _ONE else (self.scale * later.scale, self.shift * later.scale)
        return Affine(scale, shift if later.shift is _ZERO else shift + later.shift)

    @property
    def scales(self) -> bool:
        return self.scale is not _ONE and bool(np.count_nonzero(self.scale != 1))

    @property
    def shifts(self) -> bool:
        return bool(np.count_nonzero(self.shift))

    @property
    def can_move(self) -> bool:
        """Whether the map can trade places with other arithmetic. Huge terms are meant to overflow or to cancel."""
        scale, shift = self
        return largest(shift) <= _MAX_SHIFT and largest(scale) <= MAX_SCALE and largest(1 / scale) <= MAX_SCALE

    def along(self, axis: int, rank: int, length: int) -> "Affine | None":
        """Returns the map as two vectors of this length, or None if it varies along another axis."""
        for array in self:
            if array.size != 1 and not array.size == ((1,) * (rank - array.ndim) + array.shape)[axis] == length:
                return None
        return Affine(*(array.ravel() if array.size == length else array.repeat(length) for array in self))


def largest(array: Array) -> float:
    """Returns the largest absolute value, or NaN if the array has one."""
    return abs(array.item()) if array.size == 1 else float(np.maximum.reduce(abs(array), None, initial=0))


def affine_after(*ops: str) -> OutlineTest:
    """Returns a test for nodes that read one of these ops, and otherwise only constants."""
    return lambda outline: [source in ops for source in outline.sources if source != CONSTANT] == [True]


def affine_source(node: Node) -> Value | None:
    """Returns the `x` of an affine node whose constant varies along one axis at most. This reads no elements."""
    if node.is_op("BatchNormalization") and _has_constant_statistics(node):
        source = node.inputs[0]
    elif node.is_op(*ARITHMETIC):
        source, operand = node.inputs if node.inputs[1].const is not None or node.op == "Div" else node.inputs[::-1]
        const = operand.const
        if const is None or const.size != max(const.shape, default=1) or not fits_into(operand, source):
            return None
    else:
        return None
    return source if source.const is None and dtype_of(source) in _FLOATS else None


def _has_constant_statistics(norm: Node) -> bool:
    training = len(norm.outputs) > 1 or norm.attrs.get("training_mode") or not norm.attrs.get("spatial", 1)
    parameters = [value.const for value in norm.inputs[1:]]
    shapes = {const.shape if const is not None and const.dtype in _FLOATS else () for const in parameters}
    return not training and len(shapes) == 1 and len(shapes.pop()) == 1 and (rank_of(norm.inputs[0]) or 0) >= 2


def affine_of(node: Node) -> Affine:
    """Returns the map of a node that has an `affine_source`."""
    if node.op == "BatchNormalization":
        shape = (-1,) + (1,) * ((rank_of(node.inputs[0]) or 2) - 2)
        gamma, beta, mean, variance = map(as_float64, node.inputs[1:])
        scale = gamma / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
        return Affine(scale.reshape(shape), (beta - mean * scale).reshape(shape))
    on_the_right = node.inputs[1].const is not None
    operand = as_float64(node.inputs[on_the_right])
    if node.op == "Sub":
        return Affine(_ONE, -operand) if on_the_right else Affine(-_ONE, operand)
    return Affine(_ONE, operand) if node.op == "Add" else Affine(operand if node.op == "Mul" else 1 / operand)


def chain_from(first: Node) -> Iterator[tuple[Node, Affine, Affine]]:
    """Yields an affine node and each affine sole reader in turn, with its own map and that of the chain so far."""
    node, total = first, None
    while True:
        step = affine_of(node)
        if node.op in ARITHMETIC and (not largest(step.shift) < _ROUNDING_SHIFT or largest(step.scale) > MAX_SCALE):
            return  # the node may be meant to round or to overflow
        if total is not None and np.broadcast(*total, *step).size > max(term.size for term in (*total, *step)):
            return  # the node varies along another axis
        total = step if total is None else total.then(step)
        yield node, step, total
        reader = node.output.sole_reader
        if reader is None or affine_source(reader) is not node.output:
            return
        node = reader


def as_float64(value: Value) -> Array:
    return np.asarray(value.array(), np.float64)
