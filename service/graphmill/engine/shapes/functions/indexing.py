"""Shape functions of the ops that select elements."""

import numpy as np

from graphmill.engine.ir import Model, Node
from graphmill.engine.shapes import dims
from graphmill.engine.shapes.dims import Dim, at_least, count_steps
from graphmill.engine.shapes.facts import Fact, dtype_of, fact_of, grid_fact, own_dim, shape_of, unknown_dims_fact
from graphmill.engine.shapes.functions import infers
from graphmill.engine.shapes.operands import (
    FAR,
    SliceRange,
    axis_of,
    dims_operand,
    has_operand,
    slice_windows,
    static_window,
)


@infers("Gather")
def _gather(node: Node, model: Model) -> Fact:
    data, indices = fact_of(node.inputs[0]), fact_of(node.inputs[1])
    if data.shape is None or indices.shape is None or (axis := axis_of(node, len(data.shape))) is None:
        return Fact(data.dtype)
    if data.entries is not None and (picked := indices.ints) is not None:
        if len(data.shape) == 1:  # this is how models read a dim from a shape, and it needs no array
            return Fact(data.dtype, indices.shape, tuple([data.entries[index] for index in picked]))
        if (grid := data.grid()) is not None:
            return grid_fact(data.dtype, grid.take(np.array(indices.grid(), np.int64), axis))
    return Fact(data.dtype, data.shape[:axis] + indices.shape + data.shape[axis + 1 :])


@infers("GatherElements")
def _gather_elements(node: Node, model: Model) -> Fact:
    return Fact(dtype_of(node.inputs[0]), shape_of(node.inputs[1]))


@infers("GatherND")
def _gather_nd(node: Node, model: Model) -> Fact | None:
    data, indices = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if not data or not indices or not isinstance(depth := indices[-1], int):
        return None
    indexed = node.attrs.get("batch_dims", 0) + depth
    return Fact(dtype_of(node.inputs[0]), indices[:-1] + data[indexed:]) if 0 < indexed <= len(data) else None


@infers("NonZero")
def _non_zero(node: Node, model: Model) -> Fact | None:
    shape = shape_of(node.inputs[0])
    return Fact("int64", (len(shape), own_dim(node.output, 1))) if shape else None


@infers("Slice")
def _slice(node: Node, model: Model) -> Fact:
    source, windows = fact_of(node.inputs[0]), slice_windows(node)
    if source.shape is None or windows is None:
        return unknown_dims_fact(node)
    shape, grid = list(source.shape), source.grid()
    for window in windows:
        size = shape[window.axis]
        if isinstance(size, int) and (taken := static_window(window, size)) is not None:
            shape[window.axis] = len(taken)
            grid = None if grid is None else grid.take(np.array(taken, np.int64), window.axis)
        else:
            length = _window_length(window, size)
            shape[window.axis], grid = own_dim(node.output, window.axis) if length is None else length, None
    return Fact(source.dtype, tuple(shape)) if grid is None else grid_fact(source.dtype, grid)


def _window_length(window: SliceRange, size: Dim) -> Dim | None:
    """Returns how many indices a window takes from an axis, or None if that is unknown."""
    if window.step < 0:
        from_last = window.start == -1 or at_least(window.start, FAR)
        return count_steps(size, -window.step) if from_last and at_least(-FAR, window.end) else None
    start, end = _clamped(window.start, size), _clamped(window.end, size)
    if start is None or end is None:
        return dims.symbol(("slice", size, window.start, window.end, window.step))
    if start == 0 and window.step == 1:
        return end
    if end == size and at_least(window.start, 0):
        return count_steps(size - window.start, window.step)
    return count_steps(end - start, window.step)


def _clamped(bound: Dim, size: Dim) -> Dim | None:
    """Returns a bound of a forward slice as an index from 0 to `size`, or None if its sign is unknown."""
    if bound == 0 or bound == size:
        return bound
    if size + bound == 0:  # this holds also for an empty axis, where the bound is not negative
        return 0
    if isinstance(bound, int) and abs(bound) >= FAR:
        return size if bound > 0 else 0
    if at_least(bound, 0):
        return dims.minimum(bound, size)
    return dims.maximum(size + bound, 0) if at_least(-1, bound) else None


@infers("Split")
def _split(node: Node, model: Model) -> list[Fact]:
    source, count = fact_of(node.inputs[0]), len(node.outputs)
    if source.shape is None or (axis := axis_of(node, len(source.shape))) is None:
        return [Fact(source.dtype)] * count
    sizes = split_sizes(node, source.shape[axis]) or [own_dim(value, axis) for value in node.outputs]
    cuts = [size for size in sizes if isinstance(size, int)]
    if (grid := source.grid()) is not None and len(cuts) == count and sum(cuts) == grid.shape[axis]:
        return [grid_fact(source.dtype, part) for part in np.split(grid, np.cumsum(cuts)[:-1], axis)]
    return [Fact(source.dtype, (*source.shape[:axis], size, *source.shape[axis + 1 :])) for size in sizes]


def split_sizes(node: Node, total: Dim) -> list[Dim] | None:
    """Returns the length of each part that a Split cuts from an axis of length `total`, or None if unknown."""
    count = len(node.outputs)
    if has_operand(node, "split"):
        stored = node.input(1).array()  # facts hold the elements only of a short list
        sizes = dims_operand(node, "split") if stored is None else stored.ravel().tolist()
        return sizes if sizes is not None and len(sizes) == count else None
    if "num_outputs" not in node.attrs:
        return [dims.floor_divide(total, count)] * count
    part = dims.floor_divide(total + count - 1, count)
    return [*[part] * (count - 1), total - part * (count - 1)] if node.attrs["num_outputs"] == count else None
