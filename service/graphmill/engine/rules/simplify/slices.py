"""Merges chains of Slices, and Slices or Gathers that together are a Split."""

from math import prod

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.outline import CONSTANT, Outline, works_on_data
from graphmill.engine.rewrite.patterns import Var, op
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.simplify.views import VIEWS, reshape_to
from graphmill.engine.shapes.facts import fact_of, rank_of, shape_of
from graphmill.engine.shapes.operands import END, FAR, SliceRange, axis_of, slice_windows, static_window

_SliceBounds = tuple[int, int, int]
"""Start, end and step."""
_GATHER_BLOCK = 8
"""Gather copies block by block, so with shorter blocks than this it is slower than Slice."""
_sliced = op.Slice(Var("x"), ...).node("inner")


@rule(op.Slice(_sliced, ...), when=works_on_data)
def merge_slices(rewrite: Rewriter, node: Node, inner: Node, x: Value) -> Value | None:
    """Merges two Slices in a row into one."""
    merged, later, shape = _constant_bounds(inner), _constant_bounds(node), shape_of(x)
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
    strides = None if set(steps) == {1} else steps
    return rewrite.for_opset(node, x, starts=starts, ends=ends, axes=list(merged), steps=strides).output


def _constant_bounds(node: Node) -> dict[int, _SliceBounds] | None:
    windows = slice_windows(node) or []
    found = {w.axis: (w.start, w.end, w.step) for w in windows if isinstance(w.start, int) and isinstance(w.end, int)}
    return found if found and len(found) == len(windows) else None


def _compose(first: _SliceBounds, second: _SliceBounds, length: int | None) -> _SliceBounds | None:
    """Returns the bounds of one slice that equals two slices of an axis, whose length may be unknown."""
    if length is not None:
        outer = static_window(SliceRange(0, *first), length)
        inner = None if outer is None else static_window(SliceRange(0, *second), len(outer))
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


def _cuts_computed_data(outline: Outline) -> bool:
    return works_on_data(outline) and CONSTANT not in outline.sources[:1]


@rule("Slice", "Gather", when=_cuts_computed_data)
def merge_slices_into_split(node: Node, rewrite: Rewriter) -> bool:
    """Replaces Slices or Gathers that take one tensor apart along an axis with one Split."""
    data = node.inputs[0]
    if len(data.uses) < 2 or (first := taken_range(node)) is None or first[1].start != 0:
        return False
    axis, chain = first[0], {node: first[1]}
    siblings = [reader for reader in data.readers if reader.graph is node.graph and reader.input(0) is data]
    by_start = {part[1].start: (r, part[1]) for r in siblings if (part := taken_range(r)) and part[0] == axis}
    end = first[1].stop
    while end in by_start:
        reader, taken = by_start[end]
        chain[reader], end = taken, taken.stop
    if len(chain) < 2 or end != (shape_of(data) or ())[axis]:
        return False
    if all(_as_gather(reader, reader.output.sole_reader) for reader in chain):
        return False  # `fuse_slice_squeeze` leaves one node for each piece, and a Split would be one more
    for reader, piece in zip(chain, split(rewrite, data, axis, [*map(len, chain.values())]), strict=True):
        if rank_of(reader.output) == rank_of(data):
            rewrite.replace(reader, [piece])
            continue
        # A Gather that drops the axis gains only if a view follows, which can drop the axis in its place.
        view = reader.output.sole_reader
        if view is None or not view.is_op(*VIEWS) or not (result := reshape_to(rewrite, piece, shape_of(view.output))):
            return False
        rewrite.replace(view, [result])
    return True


def split(rewrite: Rewriter, data: Value, axis: int, sizes: list[int]) -> list[Value]:
    """Adds a Split into pieces of these sizes, and returns the pieces."""
    return rewrite.for_opset("Split", data, outputs=len(sizes), axis=axis, split=sizes).outputs


def taken_range(node: Node) -> tuple[int, range] | None:
    """Returns the axis and the consecutive indices that a Slice or Gather takes, if that axis has a fixed length."""
    if not node.is_op("Slice", "Gather") or not (shape := shape_of(node.inputs[0])):
        return None
    if node.op == "Gather":
        axis, indices = axis_of(node, len(shape)), fact_of(node.inputs[1]).ints
        if axis is None or not indices or not isinstance(length := shape[axis], int):
            return None
        indices = [index + length if index < 0 else index for index in indices]
        taken = range(length)[max(indices[0], 0) :][: len(indices)]
        return (axis, taken) if indices == list(taken) and rank_of(node.inputs[1]) in (0, 1) else None
    windows = [SliceRange(axis, *bounds) for axis, bounds in (_constant_bounds(node) or {}).items() if _cuts(*bounds)]
    if len(windows) != 1 or not isinstance(length := shape[windows[0].axis], int):
        return None
    run = static_window(windows[0], length)
    return (windows[0].axis, run) if run and run.step == 1 else None


def _cuts(start: int, end: int, step: int) -> bool:
    return start != 0 or end < FAR or step != 1


@rule(op("Squeeze", "Reshape")(_sliced, ...), when=works_on_data)
def fuse_slice_squeeze(rewrite: Rewriter, node: Node, inner: Node, x: Value) -> Value | None:
    """Replaces a Slice of one index, and the Squeeze that drops its axis, with a Gather."""
    place = _as_gather(inner, node)
    return None if place is None else rewrite.op("Gather", x, rewrite.constant(place[1], "int64"), axis=place[0])


def _as_gather(cut: Node, view: Node | None) -> tuple[int, int] | None:
    """Returns the axis and the index of a Gather that equals a Slice and the view after it, and is no slower."""
    if cut.op != "Slice" or view is None or not view.is_op("Squeeze", "Reshape") or not (taken := taken_range(cut)):
        return None
    (axis, indices), shape = taken, shape_of(cut.inputs[0]) or ()
    block = prod(dim if isinstance(dim, int) else _GATHER_BLOCK for dim in shape[axis + 1 :])
    drops_axis = len(indices) == 1 and shape_of(view.output) == shape[:axis] + shape[axis + 1 :]
    return (axis, indices.start) if drops_axis and block >= _GATHER_BLOCK else None
