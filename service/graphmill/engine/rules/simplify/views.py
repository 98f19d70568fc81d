"""Simplifies views: Reshape, Flatten, Squeeze and Unsqueeze, which give the same elements another shape."""

from collections.abc import Collection, Sequence

from graphmill.engine.ir import Node, Value
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rewrite.outline import has_computed_input
from graphmill.engine.rewrite.patterns import Var, op
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.operand_checks import is_movable
from graphmill.engine.shapes.dims import Dim, at_least, product
from graphmill.engine.shapes.facts import Shape, fact_of, shape_of
from graphmill.engine.shapes.operands import axis_of, moves_only_unit_axes
from graphmill.engine.shapes.preconditions import divisors

VIEWS = sorted_ops_with(Trait.VIEW)
_MAYBE_VIEWS = (*VIEWS, "Transpose", "Expand", "Gather")
_maybe_view = op(*_MAYBE_VIEWS)


def reshape_to(
    rewrite: Rewriter, value: Value, dims: Sequence[Dim] | None, nonzero: Collection[Dim] = ()
) -> Value | None:
    """Returns the value in another shape, or None if one node with constant operands cannot give it that shape."""
    source, shape = shape_of(value), None if dims is None else tuple(dims)
    if source == shape is not None:
        return value
    if shape is None or not is_movable(value):
        return None
    if source is not None and (axes := unit_axes_added(source, shape) or unit_axes_added(shape, source)):
        view = "Unsqueeze" if len(shape) > len(source) else "Squeeze"
        if rewrite.target.has_op(view):
            return rewrite.for_opset(view, value, axes=axes).output
    if (target := constant_target(source, shape, nonzero)) is not None:
        return rewrite.op("Reshape", value, rewrite.ints(target))
    if source is not None and len(shape) == 2 and rewrite.opset >= 9:
        for axis in range(len(source) + 1):
            if (product(source[:axis]), product(source[axis:])) == shape:
                return rewrite.op("Flatten", value, axis=axis)
    return None


def constant_target(source: Shape | None, shape: Shape, nonzero: Collection[Dim] = ()) -> list[int] | None:
    """Returns a Reshape target that gives `shape` at every size: 0 for a dim that stays in place, -1 for one other."""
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


def unit_axes_added(short: Shape, long: Shape) -> list[int] | None:
    """Returns the axes of length 1 that make `long` of `short`, or None if the two differ in more than those."""
    axes: list[int] = []
    for axis, dim in enumerate(long):
        if short[axis - len(axes) : axis - len(axes) + 1] != (dim,):
            if dim != 1:
                return None
            axes.append(axis)
    return axes if len(long) - len(axes) == len(short) else None


def _is_view(node: Node) -> bool:
    """Checks for a view, or for a Transpose, Expand or Gather that only moves, adds or takes axes of length 1."""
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
    return moves_only_unit_axes(node)


@rule("Reshape", when=has_computed_input(1))
def fold_reshape_target(node: Node, rewrite: Rewriter) -> Value | None:
    """Replaces a Reshape target that is computed from shapes with a constant, with 0 and -1 for the dynamic dims."""
    data, shape = node.inputs[0], shape_of(node.output)
    if shape is None:
        return None
    target = constant_target(shape_of(data), shape, divisors(node))
    if target is None and (reshaped := reshape_to(rewrite, data, shape)) is not None:
        return reshaped
    if target is None and (target := _flatten_target(shape_of(data), fact_of(node.inputs[1]).entries)) is None:
        return None
    return rewrite.like(node, data, rewrite.ints(target), allowzero=None)


def _flatten_target(source: Shape | None, entries: Shape | None) -> list[int] | None:
    """Returns a constant for a target of three or more dims, one of which joins two or more dynamic dims.

    The dims that stay in place are taken not to be empty, as ONNX Runtime takes them when it folds such a target.
    """
    if source is None or entries is None or len(entries) < 3 or product(entries) != product(source):
        return None
    target = constant_target(source, entries, source)
    if target is None or -1 not in target:
        return None
    dynamic = [dim for dim in source if not isinstance(dim, int)]
    return target if len(dynamic) - target.count(0) > 1 else None


@rule(_maybe_view(_maybe_view(Var("x"), ...).shared().node("inner"), ...))
def merge_reshapes(rewrite: Rewriter, node: Node, inner: Node, x: Value) -> Value | None:
    """Replaces a chain of Reshape, Flatten, Squeeze and Unsqueeze with one of them, or with nothing."""
    if not _is_view(inner) or not _is_view(node):
        return None
    stays = any(reader.op not in _MAYBE_VIEWS for reader in inner.output.readers)
    if node.op == "Transpose" and stays and shape_of(x) != shape_of(node.output):
        return None  # that would save no node, and a Reshape cannot cancel a later Transpose
    nonzero = [dim for view in (inner, node) if view.op == "Reshape" for dim in divisors(view)]
    merged = reshape_to(rewrite, x, shape_of(node.output), nonzero)
    if merged is None and node.op == "Reshape" and _ignores_middle_shape(node, x):
        return rewrite.like(node, x, node.inputs[1])
    return merged


def _ignores_middle_shape(reshape: Node, data: Value) -> bool:
    """Checks that no entry of the target can be a 0 that would copy a different dim from `data`."""
    if reshape.attrs.get("allowzero"):
        return True
    target, middle, source = fact_of(reshape.inputs[1]).entries, shape_of(reshape.inputs[0]) or (), shape_of(data) or ()
    return target is not None and all(
        entry == -1 or at_least(entry, 1) or (axis < min(len(middle), len(source)) and middle[axis] == source[axis])
        for axis, entry in enumerate(target)
    )
