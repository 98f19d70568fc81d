"""Converts the ops that move data or read shapes."""

import numpy as np

from graphmill.engine.ir import Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rules.opsets.downgrades.declaring import Downgrade, before
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.facts import fact_of, shape_of
from graphmill.engine.shapes.operands import END, has_operand, pad_amounts

_SCATTER_REDUCTIONS = {29: ("mean",), 18: ("max", "min")}


@before(15, "Shape")
def _part_of_shape(change: Downgrade) -> None:
    start, end = change.node.attrs.get("start", 0), change.node.attrs.get("end", END)
    if (start, end) != (0, END):
        change.replace(change.op("Slice", change.op("Shape", change.data), starts=[start], ends=[end]))


@before(14, "Reshape")
def _reshape_with_zeros(change: Downgrade) -> None:
    """Drops `allowzero`, without which a 0 in the target copies a dim of the input."""
    if not change.node.attrs.get("allowzero"):
        return
    data, target = change.node.inputs
    entries, shape = fact_of(target).entries, shape_of(data)
    is_never_empty = shape is not None and all(at_least(dim, 1) for dim in shape)
    if is_never_empty or (entries is not None and -1 in entries):  # the standard forbids a 0 beside a -1
        change.edit(allowzero=None)
        return
    doubtful = [
        axis
        for axis, entry in enumerate(entries or ())
        if not at_least(entry, 1) and (shape or ())[axis : axis + 1] != (entry,)
    ]
    if entries is not None and not doubtful:
        change.edit(allowzero=None)
    elif entries is not None and len(doubtful) == 1 and sum(not at_least(entry, 1) for entry in entries) == 1:
        inferred = np.arange(len(entries)) == doubtful[0]
        kept = change.op("Mul", target, change.rewrite.constant(~inferred, "int64"))
        change.edit(data, change.op("Sub", kept, change.rewrite.constant(inferred, "int64")), allowzero=None)
    else:
        change.replace(_reshape_maybe_empty(change, data, target))


def _reshape_maybe_empty(change: Downgrade, data: Value, target: Value) -> Value:
    """Reshapes with -1 for the target's first 0 and with 1 for the others, and then expands those to 0."""
    zero, one = change.rewrite.ints([0]), change.rewrite.ints([1])
    zeros = change.cast(change.op("Equal", target, zero), "int64")
    counts = change.op("CumSum", zeros, change.rewrite.constant(0, "int64"))
    first = change.op("Mul", zeros, change.cast(change.op("Equal", counts, one), "int64"))
    without_zeros = change.op("Sub", change.op("Add", target, zeros), change.op("Add", first, first))
    return change.op("Expand", change.op("Reshape", data, without_zeros), change.op("Sub", one, zeros))


@before(18, "Split")
def _split_sizes(change: Downgrade) -> None:
    """Writes out the sizes: every part but the last has the length divided by the count, rounded up."""
    node, rewrite = change.node, change.rewrite
    if (count := node.attrs.get("num_outputs")) is None:
        return
    length = change.size(change.data, node.attrs.get("axis", 0))
    if (known := fact_of(length).ints) is not None:
        part = -(-known[0] // count)
        sizes = rewrite.ints([max(0, min(part, known[0] - index * part)) for index in range(count)])
    else:
        chunk = change.op("Div", change.op("Add", length, rewrite.ints([count - 1])), rewrite.ints([count]))
        rest = change.op("Sub", length, change.op("Mul", chunk, rewrite.ints([count - 1])))
        sizes = change.op("Concat", *[chunk] * (count - 1), rest, axis=0)
    change.edit(change.data, sizes, num_outputs=None)


@before(19, "Pad")
def _wrapping_pad(change: Downgrade) -> None:
    if change.node.attrs.get("mode") != "wrap":
        return
    result = change.data
    for axis, (front, back) in enumerate(pad_amounts(change.node) or change.refuse("wrapping by computed amounts")):
        if not isinstance(front, int) or not isinstance(back, int) or min(front, back) < 0:
            change.refuse("wrapping by computed or negative amounts")
        if front or back:
            length = change.need_length(change.data, axis)
            indices = change.rewrite.constant(np.arange(-front, length + back) % max(length, 1), "int64")
            result = change.op("Gather", result, indices, axis=axis)
    change.replace(change.op("Identity", result))


@before(18, "Pad")
def _pad_all_axes(change: Downgrade) -> None:
    if not has_operand(change.node, "axes"):
        return
    data, pads, value, given = change.node.inputs
    rank = len(change.need_shape(data))
    axes = [axis % rank for axis in change.need_ints(given, "axes")]
    places = [*axes, *(axis + rank for axis in axes)]
    order = [places.index(place) if place in places else len(places) for place in range(2 * rank)]
    if (known := fact_of(pads).ints) is not None:
        full = change.rewrite.ints([[*known, 0][index] for index in order])
    else:
        with_zero = change.op("Concat", pads, change.rewrite.ints([0]), axis=0)
        full = change.op("Gather", with_zero, change.rewrite.ints(order))
    change.edit(data, full, value, ABSENT)


@before(28, "SpaceToDepth")
def _channels_first(change: Downgrade) -> None:
    if change.node.attrs.get("mode", "DCR") != "DCR":
        channels, block = change.need_length(change.data, 1), change.node.attrs["blocksize"] ** 2
        order = change.rewrite.constant(np.arange(block * channels).reshape(block, channels).T.ravel(), "int64")
        change.replace(change.op("Gather", change.rewrite.like(change.node, change.data, mode=None), order, axis=1))


@before(29, "ScatterElements", "ScatterND")
@before(18, "ScatterElements", "ScatterND")
def _scatter_reductions(change: Downgrade) -> None:
    if (reduction := change.node.attrs.get("reduction")) in _SCATTER_REDUCTIONS[change.version]:
        change.refuse(f"the reduction {reduction!r}")


@before(29, "ScatterND")
def _scatter_whole_tensor(change: Downgrade) -> None:
    if (shape_of(change.node.inputs[1]) or ())[-1:] == (0,):
        change.refuse("indices that address the whole tensor")
