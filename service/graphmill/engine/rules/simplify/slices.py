"""Slice and Gather: chains of them, and siblings that together are a Split."""

from math import prod

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import is_shape_arithmetic, next_op, sole_producer
from graphmill.engine.rules.simplify.views import VIEWS, reshape_to
from graphmill.engine.shapes import fact_of, rank_of, shape_of
from graphmill.engine.shapes.layout import static_window
from graphmill.engine.shapes.operands import END, FAR, Window, axis_of, slice_windows

Bounds = tuple[int, int, int]
"""Start, end and step."""
_GATHER_BLOCK = 8
"""Gather copies block by block, so with shorter blocks than this it is slower than Slice."""


@rule("Slice")
def merge_slices(node: Node, rewrite: Rewriter) -> Value | None:
    """A Slice of a Slice is one Slice."""
    inner = sole_producer(node.inputs[0], "Slice")
    if inner is None or is_shape_arithmetic(node.output):
        return None
    merged, later, shape = _constant_bounds(inner), _constant_bounds(node), shape_of(inner.inputs[0])
    if merged is None or later is None:
        return None
    for axis, bounds in later.items():
        length = shape[axis] if shape else None
        if axis not in merged:
            merged[axis] = bounds
        elif both := _compose(merged[axis], bounds, length if isinstance(length, int) else None):
            merged[axis] = both
        else:
            return None
    starts, ends, steps = ([bounds[part] for bounds in merged.values()] for part in range(3))
    if rewrite.opset < 10:
        return rewrite.like(node, inner.inputs[0], starts=starts, ends=ends, axes=list(merged))
    return rewrite.like(node, inner.inputs[0], *map(rewrite.ints, (starts, ends, list(merged), steps)))


def _constant_bounds(node: Node) -> dict[int, Bounds] | None:
    windows = slice_windows(node) or []
    found = {w.axis: (w.start, w.end, w.step) for w in windows if isinstance(w.start, int) and isinstance(w.end, int)}
    return found if found and len(found) == len(windows) else None


def _compose(first: Bounds, second: Bounds, length: int | None) -> Bounds | None:
    if length is not None:
        outer = static_window(Window(0, *first), length)
        inner = None if outer is None else static_window(Window(0, *second), len(outer))
        if not outer or not inner:
            return None
        start, last = outer[inner[0]], outer[inner[-1]]
        step = outer.step * inner.step if start != last else 1
        return start, last + 1 if step > 0 else last - 1 if last else -length - 1, step
    (start, end, step), (skipped, stop, stride) = first, second
    if step != 1 or stride < 1 or not 0 <= start < FAR or not 0 <= skipped < FAR:
        return None
    if stop >= FAR:
        return start + skipped, end, stride
    if stop >= 0:
        return (start + skipped, min(end, start + stop), stride) if end >= 0 else None
    if end >= FAR or end < 0:
        return start + skipped, max(stop + min(end, 0), -END), stride
    return None


@rule("Slice", "Gather")
def merge_slices_into_split(node: Node, rewrite: Rewriter) -> bool | None:
    """Slices or Gathers that take one tensor apart along an axis are one Split."""
    data = node.inputs[0]
    if len(data.uses) < 2 or data.const is not None or is_shape_arithmetic(data):
        return None
    first = taken_range(node)
    if first is None or first[1].start != 0:
        return None
    siblings = [reader for reader in data.readers if reader.graph is node.graph and reader.input(0) is data]
    parts = {part[1].start: (r, part[1]) for r in siblings if (part := taken_range(r)) and part[0] == first[0]}
    parts[0] = node, first[1]
    chain = [parts[0]]
    while chain[-1][1].stop in parts:
        chain.append(parts[chain[-1][1].stop])
    if len(chain) < 2 or chain[-1][1].stop != (shape_of(data) or ())[first[0]]:
        return None
    pieces = split(rewrite, data, first[0], [len(taken) for _, taken in chain])
    for (reader, _), piece in zip(chain, pieces, strict=True):
        # A Gather that drops the axis gains only if a view follows, which can drop it too.
        last = reader if rank_of(reader.output) == rank_of(data) else next_op(reader.output, *VIEWS)
        shape = None if last is None else shape_of(last.output)
        result = piece if last is reader else None if shape is None else reshape_to(rewrite, piece, shape)
        if last is None or result is None:
            return None
        rewrite.replace(last, [result])
    return True


def split(rewrite: Rewriter, data: Value, axis: int, sizes: list[int]) -> list[Value]:
    """A Split in the form of the model's opset."""
    if rewrite.opset < 13:
        return rewrite.node("Split", [data], {"axis": axis, "split": sizes}, len(sizes)).outputs
    return rewrite.node("Split", [data, rewrite.ints(sizes)], {"axis": axis}, len(sizes)).outputs


def taken_range(node: Node) -> tuple[int, range] | None:
    """The axis and the run of indices that a Slice or Gather takes, if that axis has a fixed length."""
    shape = shape_of(node.inputs[0]) if node.is_op("Slice", "Gather") else None
    if not shape:
        return None
    if node.op == "Gather":
        axis, indices = axis_of(node, len(shape)), fact_of(node.inputs[1]).ints
        if (
            axis is None
            or not indices
            or not isinstance(length := shape[axis], int)
            or rank_of(node.inputs[1]) not in (0, 1)
        ):
            return None
        start = indices[0] + length * (indices[0] < 0)
        taken = range(start, start + len(indices))
        in_order = [index + length * (index < 0) for index in indices] == list(taken)
        return (axis, taken) if in_order and start >= 0 and taken.stop <= length else None
    cuts = [(axis, bounds) for axis, bounds in (_constant_bounds(node) or {}).items() if not _is_whole(bounds)]
    if len(cuts) != 1 or not isinstance(length := shape[cuts[0][0]], int):
        return None
    run = static_window(Window(0, *cuts[0][1]), length)
    return (cuts[0][0], run) if run and run.step == 1 else None


def _is_whole(bounds: Bounds) -> bool:
    return bounds[0] == 0 and bounds[1] >= FAR and bounds[2] == 1


@rule("Squeeze", "Reshape")
def fuse_slice_squeeze(node: Node, rewrite: Rewriter) -> Value | None:
    """Slicing out one index and dropping its axis is a Gather."""
    inner = sole_producer(node.inputs[0], "Slice")
    found = None if inner is None or is_shape_arithmetic(node.output) else taken_range(inner)
    if inner is None or found is None or len(found[1]) != 1:
        return None
    axis, shape = found[0], shape_of(inner.inputs[0]) or ()
    block = prod(dim if isinstance(dim, int) else _GATHER_BLOCK for dim in shape[axis + 1 :])
    if shape_of(node.output) != shape[:axis] + shape[axis + 1 :] or block < _GATHER_BLOCK:
        return None
    return rewrite.op("Gather", inner.inputs[0], rewrite.constant(found[1].start, "int64"), axis=axis)
