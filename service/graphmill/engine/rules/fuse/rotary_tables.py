"""Proves that a table of cosines or sines holds each angle twice, as a rotary embedding needs."""

import numpy as np

from graphmill.engine.ir import Array, Model, Node, Value
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rules.fuse.scalars import ARITHMETIC, scalar_step
from graphmill.engine.shapes import shape_of
from graphmill.engine.shapes.operands import attribute_of

_VIEWS = sorted_ops_with(Trait.VIEW)
_MAX_TABLE_BYTES = 2**26


def holds_angles_twice(table: Value, model: Model, *, interleaved: bool) -> bool:
    """Tells whether the last axis is proved to be `a b c a b c` or, if interleaved, `a a b b c c`."""
    axis = -1
    while (node := table.producer) is not None and node.domain == "" and shape_of(table):
        if _doubles(node, axis, model, interleaved=interleaved):
            return True
        if (source := _source_of_axis(node, axis, model)) is None:
            return False
        table, axis = source
    const = table.const
    return const is not None and const.nbytes <= _MAX_TABLE_BYTES and _is_doubled(const.numpy(), axis, interleaved)


def _is_doubled(array: Array, axis: int, interleaved: bool) -> bool:
    rows = np.moveaxis(array, axis, 0)
    return np.array_equal(*((rows[::2], rows[1::2]) if interleaved else np.array_split(rows, 2)))


def _doubles(node: Node, axis: int, model: Model, *, interleaved: bool) -> bool:
    """Tells whether this node itself puts each element of the axis in two places."""
    before, after = shape_of(node.input(0)) or (), shape_of(node.output) or ()
    if node.op == "Gather" and attribute_of(node, "axis", model) == len(before) + axis:
        indices = node.inputs[1].array()
        return indices is not None and indices.ndim == 1 and _is_doubled(indices, 0, interleaved)
    if not interleaved:
        return _copies_once(node, axis)
    if node.op != "Reshape" or axis != -1 or len(before) < 2 or before[-1] != 2 or 2 * before[-2] != after[-1]:
        return False
    pairs = node.inputs[0].produced_by("Concat", "Expand", "Tile")
    return pairs is not None and _copies_once(pairs, -1)


def _copies_once(node: Node, axis: int) -> bool:
    before, after = shape_of(node.input(0)) or (), shape_of(node.output) or ()
    if node.op not in ("Concat", "Expand", "Tile") or len(before) < -axis or after[axis] != 2 * before[axis]:
        return False
    return node.op != "Concat" or node.inputs == [node.inputs[0]] * 2


def _source_of_axis(node: Node, axis: int, model: Model) -> tuple[Value, int] | None:
    """Returns the input and its axis, counted from the end, whose equal elements stay equal in the node's output."""
    data = node.input(0)
    before, after = shape_of(data) or (), shape_of(node.output) or ()
    if node.op in ("Cast", "Cos", "Sin"):
        return data, axis
    if node.op in ARITHMETIC:
        return (step[0], axis) if (step := scalar_step(node)) else None
    if node.op == "Transpose":
        return data, attribute_of(node, "perm", model)[axis] - len(after)
    if before[axis:] != after[axis:]:
        return None
    if node.op == "Gather":
        return (data, axis) if attribute_of(node, "axis", model) < len(before) + axis else None
    if node.op == "Slice":
        axes = attribute_of(node, "axes", model)
        return (data, axis) if axes and len(before) + axis not in axes else None
    return (data, axis) if node.op in (*_VIEWS, "Expand") else None
