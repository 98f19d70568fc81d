"""Reads Add, Sub, Mul and Div by a constant, and BatchNormalization, as `x * scale + shift`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.engine.ir import Array, Node, Value
from graphmill.engine.rules.matching import fits_into
from graphmill.engine.shapes import dtype_of, rank_of

ARITHMETIC = ("Add", "Sub", "Mul", "Div")
AFFINE_OPS = (*ARITHMETIC, "BatchNormalization")
FLOAT_TYPES = ("float16", "float32", "float64")
_ONE, _ZERO = np.ones(()), np.zeros(())
_MILD_SHIFT, _MILD_SCALE = 256, 2.0**24
_ROUNDING_SHIFT = 1024
"""Adding more than this and taking it away again is a way to round, in half precision."""


@dataclass(frozen=True)
class Affine:
    """Both arrays are float64, and broadcast into the shape of the input."""

    scale: Array
    shift: Array

    def then(self, later: "Affine") -> "Affine":
        with np.errstate(all="ignore"):
            return Affine(self.scale * later.scale, self.shift * later.scale + later.shift)

    @property
    def scales(self) -> bool:
        return bool((self.scale != 1).any())

    @property
    def shifts(self) -> bool:
        return bool(self.shift.any())

    @property
    def is_mild(self) -> bool:
        """Whether it can trade places with other arithmetic. Huge terms are there to overflow, absorb or cancel."""
        size = np.abs(self.scale)
        return bool(
            (size <= _MILD_SCALE).all() and (size >= 1 / _MILD_SCALE).all() and (abs(self.shift) <= _MILD_SHIFT).all()
        )

    def along(self, axis: int, rank: int, length: int) -> "Affine | None":
        """As two vectors of this length, if it varies along no other axis."""
        for array in (self.scale, self.shift):
            shape = (1,) * (rank - array.ndim) + array.shape
            if array.size != 1 and not array.size == shape[axis] == length:
                return None
        return Affine(np.broadcast_to(self.scale.ravel(), length), np.broadcast_to(self.shift.ravel(), length))


def affine_source(node: Node) -> Value | None:
    """The `x` of an affine node whose constant varies along one axis at most. This reads no elements."""
    if node.is_op("BatchNormalization"):
        source = node.inputs[0] if is_constant_batch_norm(node) else None
    elif node.is_op(*ARITHMETIC):
        source, operand = node.inputs if node.inputs[1].const is not None or node.op == "Div" else node.inputs[::-1]
        const = operand.const
        if const is None or const.size != max(const.shape, default=1) or not fits_into(operand, source):
            return None
    else:
        return None
    return source if source is not None and source.const is None and dtype_of(source) in FLOAT_TYPES else None


def is_constant_batch_norm(node: Node) -> bool:
    training = len(node.outputs) > 1 or node.attrs.get("training_mode") or not node.attrs.get("spatial", 1)
    parameters = [value.const for value in node.inputs[1:]]
    shapes = {const.shape if const is not None and const.dtype in FLOAT_TYPES else () for const in parameters}
    return not training and len(shapes) == 1 and len(shapes.pop()) == 1 and (rank_of(node.inputs[0]) or 0) >= 2


def affine_of(node: Node) -> Affine:
    """For a node that has an `affine_source`."""
    with np.errstate(all="ignore"):
        if node.op == "BatchNormalization":
            shape = (-1,) + (1,) * ((rank_of(node.inputs[0]) or 2) - 2)
            gamma, beta, mean, variance = (exact(value).reshape(shape) for value in node.inputs[1:])
            scale = gamma / np.sqrt(variance + node.attrs.get("epsilon", 1e-5))
            return Affine(scale, beta - mean * scale)
        on_the_right = node.inputs[1].const is not None
        operand = exact(node.inputs[on_the_right])
        match node.op:
            case "Add":
                return Affine(_ONE, operand)
            case "Sub":
                return Affine(_ONE, -operand) if on_the_right else Affine(-_ONE, operand)
        return Affine(operand if node.op == "Mul" else 1 / operand, _ZERO)


def chain_from(first: Node) -> Iterator[tuple[Node, Affine]]:
    """An affine node and those that alone read it in turn, each with the map from the first one's input."""
    node, total = first, Affine(_ONE, _ZERO)
    while True:
        step = affine_of(node)
        if node.op in ARITHMETIC and not (abs(step.shift) < _ROUNDING_SHIFT).all():
            return
        if node.op in ARITHMETIC and (abs(step.scale) > _MILD_SCALE).any():
            return  # it may be there to overflow
        terms = (total.scale, total.shift, step.scale, step.shift)
        if np.broadcast(*terms).size > max(term.size for term in terms):
            return  # it varies along another axis
        total = total.then(step)
        yield node, total
        reader = node.output.sole_reader
        if reader is None or affine_source(reader) is not node.output:
            return
        node = reader


def exact(value: Value) -> Array:
    return np.asarray(value.array(), "float64")


def stored(array: Array, dtype: str | None, axis: int | None = None) -> Array | None:
    """In the model's type, or None if it would overflow or, in half precision, fade away.

    With `axis`, elements are summed with the others at their index on it, so only the largest of those must not fade.
    """
    with np.errstate(all="ignore"):
        result = np.asarray(array, dtype)
    if dtype == "float16":
        others = () if axis is None else tuple(other for other in range(array.ndim) if other != axis)
        size = np.abs(array).max(others, initial=0)
        if ((size > 0) & (size < np.finfo("float16").smallest_normal)).any():
            return None
    return result if np.isfinite(result).all() else None
