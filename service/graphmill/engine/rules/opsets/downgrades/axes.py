"""Converts the ops whose axes or indices had another meaning, or could not be negative."""

from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rules.opsets.downgrades.declaring import Downgrade, before
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.facts import fact_of
from graphmill.engine.shapes.operands import END

_SOFTMAXES = sorted_ops_with(Trait.SOFTMAX_LIKE)


@before(13, *_SOFTMAXES)
def _softmax_over_one_axis(change: Downgrade) -> None:
    """Moves the axis to the end, because the older op covers all the axes from `axis` on."""
    axis = change.node.attrs.get("axis", -1)
    shape = () if axis == -1 else change.need_shape(change.data)
    if axis == -1 or all(dim == 1 for dim in shape[axis:][1:]):
        change.edit(axis=axis)
        return
    swap, last = list(range(len(shape))), len(shape) - 1
    swap[axis], swap[last] = last, swap[axis]
    result = change.rewrite.like(change.node, change.op("Transpose", change.data, perm=swap), axis=last)
    change.replace(change.op("Transpose", result, perm=swap))


@before(12, "ArgMax", "ArgMin")
def _last_index(change: Downgrade) -> None:
    """Finds the last of equal elements as the first in the reversed input."""
    node, rewrite, axis = change.node, change.rewrite, change.node.attrs.get("axis", 0)
    if node.attrs.get("select_last_index"):
        flipped = change.op("Slice", change.data, starts=[-1], ends=[-END], axes=[axis], steps=[-1])
        last = change.op("Sub", change.size(change.data, axis), rewrite.constant(1, "int64"))
        change.replace(change.op("Sub", last, rewrite.like(node, flipped, select_last_index=None)))


@before(11, "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Gather", "Split", "TopK", *_SOFTMAXES)
def _axis_from_the_front(change: Downgrade) -> None:
    if (axis := change.node.attrs.get("axis", 0)) < 0:
        change.edit(axis=axis + len(change.need_shape(change.data)))


@before(11, "Squeeze", "Unsqueeze", *sorted_ops_with(Trait.REDUCTION))
def _axes_from_the_front(change: Downgrade) -> None:
    axes = change.node.attrs.get("axes", ())
    if any(axis < 0 for axis in axes):
        rank = len(change.need_shape(change.data)) + (len(axes) if change.node.op == "Unsqueeze" else 0)
        change.edit(axes=sorted(axis % rank for axis in axes))


@before(11, "Slice")
def _slice_axes_from_the_front(change: Downgrade) -> None:
    data, starts, ends, given, steps = map(change.node.input, range(5))
    if given is not ABSENT and min(axes := change.need_ints(given, "axes"), default=0) < 0:
        rank = len(change.need_shape(data))
        positive = change.rewrite.constant([axis % rank for axis in axes], change.need_dtype(given))
        change.edit(data, starts, ends, positive, steps)


@before(11, "Scan")
def _scan_axes(change: Downgrade) -> None:
    attrs = change.node.attrs
    if any(axis < 0 for axis in (*attrs.get("scan_input_axes", ()), *attrs.get("scan_output_axes", ()))):
        change.refuse("negative axes")


@before(11, "Gather")
def _indices_from_the_front(change: Downgrade) -> None:
    data, indices = change.node.inputs
    array, entries = indices.array(), fact_of(indices).entries
    if (array is not None and (array >= 0).all()) or (entries and all(at_least(entry, 0) for entry in entries)):
        return
    dtype = change.need_dtype(indices)
    length = change.cast(change.size(data, change.node.attrs.get("axis", 0)), dtype)
    is_negative = change.op("Less", indices, change.rewrite.constant(0, dtype))
    change.edit(data, change.op("Add", indices, change.op("Mul", change.cast(is_negative, dtype), length)))


@before(11, "OneHot")
def _one_hot_from_the_front(change: Downgrade) -> None:
    indices = change.data.array()
    if indices is None or (indices < 0).any():
        change.refuse("indices that may be negative")
    if (axis := change.node.attrs.get("axis", -1)) < -1:
        change.edit(axis=axis + indices.ndim + 1)


@before(11, "TopK")
def _sorted_top(change: Downgrade) -> None:
    """Drops `sorted`: the older op always sorts, and that is one of the orders that `sorted=0` allows."""
    change.edit(sorted=None)
