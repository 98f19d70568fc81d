"""Reshape, Flatten, Squeeze and Unsqueeze: ops that give the same elements another shape."""

from collections.abc import Collection, Sequence

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import is_movable
from graphmill.engine.shapes import Dim, Shape, fact_of, shape_of
from graphmill.engine.shapes.bounds import divisors
from graphmill.engine.shapes.dims import at_least, product
from graphmill.engine.shapes.operands import axis_of, permutation

VIEWS = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


def reshape_to(rewrite: Rewriter, value: Value, shape: Sequence[Dim], nonzero: Collection[Dim] = ()) -> Value | None:
    """`value` in a shape with as many elements, by at most one node with constant operands, if there is one."""
    source, shape = shape_of(value), tuple(shape)
    if source == shape:
        return value
    if not is_movable(value):
        return None
    if source is not None and (axes := _unit_axes_added(source, shape)):
        return with_axes(rewrite, "Unsqueeze", value, axes)
    if source is not None and (axes := _unit_axes_added(shape, source)):
        return with_axes(rewrite, "Squeeze", value, axes)
    if (target := constant_target(source, shape, nonzero)) is not None:
        return rewrite.op("Reshape", value, rewrite.ints(target))
    if source is not None and len(shape) == 2 and rewrite.opset >= 9:
        for axis in range(len(source) + 1):
            if (product(source[:axis]), product(source[axis:])) == shape:
                return rewrite.op("Flatten", value, axis=axis)
    return None


def with_axes(rewrite: Rewriter, op: str, value: Value, axes: list[int]) -> Value:
    """A Squeeze or Unsqueeze in the form of the model's opset."""
    return rewrite.op(op, value, rewrite.ints(axes)) if rewrite.opset >= 13 else rewrite.op(op, value, axes=axes)


def constant_target(source: Shape | None, shape: Shape, nonzero: Collection[Dim] = ()) -> list[int] | None:
    """A Reshape target that gives `shape` at every size: 0 for a dim that stays in place, -1 for one other."""
    target, copied = [], []
    for axis, dim in enumerate(shape):
        if isinstance(dim, int) and dim > 0:
            target.append(dim)
        elif source is not None and source[axis : axis + 1] == (dim,):
            target.append(0)
            copied.append(dim)
        else:
            target.append(-1)
    # A -1 is found by division, so beside an empty dim it would fail where the computed target did not.
    divisible = all(dim in nonzero or at_least(dim, 1) for dim in copied)
    return target if -1 not in target or (target.count(-1) == 1 and divisible) else None


def _unit_axes_added(short: Shape, long: Shape) -> list[int] | None:
    axes: list[int] = []
    for axis, dim in enumerate(long):
        if short[axis - len(axes) : axis - len(axes) + 1] != (dim,):
            if dim != 1:
                return None
            axes.append(axis)
    return axes if len(long) - len(axes) == len(short) else None


def is_view(node: Node | None) -> bool:
    """Also true of a Transpose, an Expand or a Gather that only moves, adds or takes axes of length 1."""
    if node is None or not node.is_op(*VIEWS, "Transpose", "Expand", "Gather"):
        return False
    if node.op in VIEWS:
        return True
    source, shape = shape_of(node.inputs[0]), shape_of(node.output)
    if source is None or shape is None:
        return False
    if node.op == "Gather":
        axis = axis_of(node, len(source))
        return axis is not None and source[axis] == 1 and fact_of(node.inputs[1]).ints in ([0], [-1])
    if node.op == "Expand":
        return shape == (1,) * (len(shape) - len(source)) + source
    moved = [axis for axis in permutation(node) or (1, 0) if axis >= len(source) or source[axis] != 1]
    return moved == sorted(moved)


@rule("Reshape")
def fold_reshape_target(node: Node, rewrite: Rewriter) -> Value | None:
    """Gives a Reshape whose target is computed from shapes a constant one, with 0 and -1 for the dynamic dims."""
    data, shape = node.inputs[0], shape_of(node.output)
    if node.inputs[1].const is not None or shape is None:
        return None
    target = constant_target(shape_of(data), shape, divisors(node))
    if target is None:
        return reshape_to(rewrite, data, shape)
    return rewrite.like(node, data, rewrite.ints(target), allowzero=None)


@rule(*VIEWS, "Transpose", "Expand", "Gather")
def merge_reshapes(node: Node, rewrite: Rewriter) -> Value | None:
    """A chain of Reshape, Flatten, Squeeze and Unsqueeze is one of them, or nothing."""
    inner = node.inputs[0].producer
    if inner is None or not is_view(inner) or not is_view(node):
        return None
    data, shape = inner.inputs[0], shape_of(node.output)
    if shape is not None and shape == shape_of(data):
        return data
    nonzero = [dim for view in (inner, node) if view.op == "Reshape" for dim in divisors(view)]
    merged = None if shape is None else reshape_to(rewrite, data, shape, nonzero)
    if merged is None and node.op == "Reshape" and _ignores_middle_shape(node, data):
        return rewrite.like(node, data, node.inputs[1])
    return merged


def _ignores_middle_shape(reshape: Node, data: Value) -> bool:
    """Whether no entry of the target can be a 0 that copies a dim which `data` has differently."""
    if reshape.attrs.get("allowzero"):
        return True
    target, middle, source = fact_of(reshape.inputs[1]).entries, shape_of(reshape.inputs[0]) or (), shape_of(data) or ()
    return target is not None and all(
        entry == -1 or at_least(entry, 1) or (axis < min(len(middle), len(source)) and middle[axis] == source[axis])
        for axis, entry in enumerate(target)
    )
