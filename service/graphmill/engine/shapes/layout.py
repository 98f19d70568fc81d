"""Shapes of the ops that move elements without computing, and their effect on tracked entries."""

from collections.abc import Sequence

import numpy as np

from graphmill.engine.ir import Array, Model, Node, Tensor
from graphmill.engine.shapes import dims
from graphmill.engine.shapes.dims import Dim, at_least, product
from graphmill.engine.shapes.dispatch import infers
from graphmill.engine.shapes.facts import (
    Fact,
    Shape,
    broadcast_shapes,
    dtype_of,
    fact_of,
    grid_fact,
    is_trackable,
    own_dim,
    own_shape,
    shape_of,
)
from graphmill.engine.shapes.operands import (
    FAR,
    Window,
    axis_of,
    dims_operand,
    has_operand,
    ints_operand,
    normalize_axes,
    pad_amounts,
    permutation,
    slice_windows,
)


def _view(node: Node, shape: Sequence[Dim] | None) -> Fact:
    """The same elements in another shape."""
    source = fact_of(node.inputs[0])
    if shape is None:
        return Fact(source.dtype)
    same_count = source.entries is not None and product(shape) == len(source.entries)
    return Fact(source.dtype, tuple(shape), source.entries if same_count else None)


def _same_rank(node: Node) -> Fact:
    source = fact_of(node.inputs[0])
    return Fact(source.dtype, None if source.shape is None else own_shape(node.output, len(source.shape)))


def _filled(dtype: str | None, shape: Shape | None, grid: Array | None) -> Fact:
    result = Fact(dtype, shape)
    sizes = result.static_shape
    if grid is None or sizes is None or not is_trackable(dtype, sizes):
        return result
    return grid_fact(dtype, np.broadcast_to(grid, sizes))


@infers("Shape")
def _shape(node: Node, model: Model) -> Fact:
    shape = shape_of(node.inputs[0])
    if shape is None:
        return Fact("int64", own_shape(node.output, 1))
    taken = shape[node.attrs.get("start", 0) : node.attrs.get("end")]
    return Fact("int64", (len(taken),), taken)


@infers("Size")
def _size(node: Node, model: Model) -> Fact:
    shape = shape_of(node.inputs[0])
    return Fact("int64", (), None if shape is None else (product(shape),))


@infers("Reshape")
def _reshape(node: Node, model: Model) -> Fact:
    source, target = shape_of(node.inputs[0]), dims_operand(node, "shape", 1)
    if target is None:
        return _view(node, None)
    literal = bool(node.attrs.get("allowzero"))
    sizes = [_reshaped_dim(source, target, axis, literal) for axis in range(len(target))]
    known = [size for size in sizes if size is not None]
    missing = None
    divisible = -1 in target or all(at_least(size, 1) for size in known)
    if source is not None and len(known) == len(sizes) - 1 and divisible:
        missing = _quotient(product(source), product(known))
    filled = [missing if size is None else size for size in sizes]
    return _view(node, [own_dim(node.output, axis) if size is None else size for axis, size in enumerate(filled)])


def _reshaped_dim(source: Shape | None, target: list[Dim], axis: int, literal: bool) -> Dim | None:
    entry = target[axis]
    copied = source[axis] if source is not None and axis < len(source) else None
    if entry == 0 and not literal:
        return copied
    if entry == copied or at_least(entry, 0 if literal or (source is not None and copied is None) else 1):
        return entry
    if (
        at_least(entry, 0)
        and copied is not None
        and (dims.exact_quotient(copied, entry) or _is_multiple(entry, copied))
    ):
        return entry  # it is 0 only when the dim that it would then copy is
    return None  # a computed 0 copies a dim, which need not be 0


def _is_multiple(dim: Dim, of: Dim) -> bool:
    factor = dims.exact_quotient(dim, of)
    return factor is not None and at_least(factor, 1)


def _quotient(total: Dim, divisor: Dim) -> Dim | None:
    exact = dims.exact_quotient(total, divisor)
    if exact is None and isinstance(divisor, int) and divisor > 0 and not isinstance(total, int):
        return dims.floor_divide(total, divisor)
    return exact


@infers("Flatten")
def _flatten(node: Node, model: Model) -> Fact:
    shape, axis = shape_of(node.inputs[0]), node.attrs.get("axis", 1)
    return _view(node, own_shape(node.output, 2) if shape is None else (product(shape[:axis]), product(shape[axis:])))


@infers("Unsqueeze")
def _unsqueeze(node: Node, model: Model) -> Fact:
    shape, given = shape_of(node.inputs[0]), ints_operand(node, "axes", 1)
    if shape is None or given is None or (axes := normalize_axes(given, len(shape) + len(given))) is None:
        return _view(node, None)
    rest = iter(shape)
    return _view(node, [1 if axis in axes else next(rest) for axis in range(len(shape) + len(axes))])


@infers("Squeeze")
def _squeeze(node: Node, model: Model) -> Fact:
    shape = shape_of(node.inputs[0])
    if shape is None:
        return _view(node, None)
    if not has_operand(node, "axes", 1):
        decided = all(isinstance(dim, int) or at_least(dim, 2) for dim in shape)
        return _view(node, [dim for dim in shape if dim != 1] if decided else None)
    axes = normalize_axes(ints_operand(node, "axes", 1), len(shape))
    # Runtimes disagree on whether an empty list means no axes or all.
    return _view(node, [dim for axis, dim in enumerate(shape) if axis not in axes] if axes else None)


@infers("Transpose")
def _transpose(node: Node, model: Model) -> Fact:
    source, perm = fact_of(node.inputs[0]), permutation(node)
    if perm is None or source.shape is None:
        return Fact(source.dtype, None if perm is None else own_shape(node.output, len(perm)))
    if (grid := source.grid()) is not None:
        return grid_fact(source.dtype, grid.transpose(perm))
    return Fact(source.dtype, tuple(source.shape[axis] for axis in perm))


@infers("Expand")
def _expand(node: Node, model: Model) -> Fact:
    source, target = fact_of(node.inputs[0]), fact_of(node.inputs[1]).entries
    return _filled(source.dtype, broadcast_shapes([source.shape, target]), source.grid())


@infers("ConstantOfShape")
def _constant_of_shape(node: Node, model: Model) -> Fact:
    fill: Tensor | None = node.attrs.get("value")
    dtype = "float32" if fill is None else fill.dtype
    grid = np.array(int(fill.numpy().item()), object) if fill is not None and is_trackable(dtype, ()) else None
    return _filled(dtype, fact_of(node.inputs[0]).entries, grid)


@infers("Tile")
def _tile(node: Node, model: Model) -> Fact:
    source, repeats = fact_of(node.inputs[0]), fact_of(node.inputs[1]).entries
    if source.shape is None or repeats is None or model.opset < 6:
        return _same_rank(node)
    return Fact(source.dtype, tuple(dim * times for dim, times in zip(source.shape, repeats, strict=True)))


@infers("Range")
def _range(node: Node, model: Model) -> Fact:
    start, limit, delta = (fact_of(value).entries for value in node.inputs)
    dtype = next(filter(None, map(dtype_of, node.inputs)), None)
    if not start or not limit or not delta or not isinstance(step := delta[0], int) or step == 0:
        return Fact(dtype, own_shape(node.output, 1))
    length = _steps(limit[0] - start[0] if step > 0 else start[0] - limit[0], abs(step))
    if isinstance(length, int) and is_trackable(dtype, (length,)):
        return Fact(dtype, (length,), tuple(start[0] + step * index for index in range(length)))
    return Fact(dtype, (length,))


def _steps(distance: Dim, step: int) -> Dim:
    return dims.floor_divide(dims.maximum(distance, 0) + step - 1, step)


@infers("Gather")
def _gather(node: Node, model: Model) -> Fact:
    data, indices = fact_of(node.inputs[0]), fact_of(node.inputs[1])
    if data.shape is None or indices.shape is None or (axis := axis_of(node, len(data.shape))) is None:
        return Fact(data.dtype)
    if (grid := data.grid()) is not None and indices.ints is not None:
        return grid_fact(data.dtype, grid.take(np.array(indices.grid(), np.int64), axis))
    return Fact(data.dtype, data.shape[:axis] + indices.shape + data.shape[axis + 1 :])


@infers("Slice")
def _slice(node: Node, model: Model) -> Fact:
    source, windows = fact_of(node.inputs[0]), slice_windows(node)
    if source.shape is None or windows is None:
        return _same_rank(node)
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


def static_window(window: Window, size: int) -> range | None:
    """The indices that a window takes, clamped as ONNX does, which for a backward start is not as Python does."""
    start, end, step = window.start, window.end, window.step
    if not isinstance(start, int) or not isinstance(end, int) or (step < 0 and end >= FAR):
        return None  # ONNX Runtime reads a huge backward end as "to the beginning", and the standard does not
    start, end = (bound + size if bound < 0 else bound for bound in (start, end))
    if step > 0:
        return range(min(max(start, 0), size), min(max(end, 0), size), step)
    return range(min(max(start, 0), size - 1), min(max(end, -1), size - 1), step)


def _window_length(window: Window, size: Dim) -> Dim | None:
    if window.step < 0:
        from_last = window.start == -1 or at_least(window.start, FAR)
        return _steps(size, -window.step) if from_last and at_least(-FAR, window.end) else None
    start, end = _clamped(window.start, size), _clamped(window.end, size)
    if start is None or end is None:
        return dims.symbol(("slice", size, window.start, window.end, window.step))
    if start == 0 and window.step == 1:
        return end
    if end == size and at_least(window.start, 0):
        return _steps(size - window.start, window.step)
    return _steps(end - start, window.step)


def _clamped(bound: Dim, size: Dim) -> Dim | None:
    if bound == 0 or bound == size:
        return bound
    if isinstance(bound, int) and abs(bound) >= FAR:
        return size if bound > 0 else 0
    if at_least(bound, 0):
        return dims.minimum(bound, size)
    return dims.maximum(size + bound, 0) if at_least(-1, bound) else None


@infers("Concat")
def _concat(node: Node, model: Model) -> Fact:
    facts = [fact_of(value) for value in node.inputs]
    dtype = next((fact.dtype for fact in facts if fact.dtype), None)
    shapes = [fact.shape for fact in facts if fact.shape is not None]
    if not shapes or (axis := axis_of(node, len(shapes[0]), default=1)) is None:
        return Fact(dtype)
    grids = [grid for fact in facts if (grid := fact.grid()) is not None]
    if len(grids) == len(facts):
        return grid_fact(dtype, np.concatenate(grids, axis))
    columns = list(zip(*shapes, strict=True))
    shape = [next((dim for dim in column if isinstance(dim, int)), column[0]) for column in columns]
    shape[axis] = sum(columns[axis]) if len(shapes) == len(facts) else own_dim(node.output, axis)
    return Fact(dtype, tuple(shape))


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
    """The length of each part that a Split cuts from an axis of length `total`."""
    count = len(node.outputs)
    if has_operand(node, "split", 1):
        sizes = dims_operand(node, "split", 1)
        return sizes if sizes is not None and len(sizes) == count else None
    if "num_outputs" not in node.attrs:
        return [dims.floor_divide(total, count)] * count
    part = dims.floor_divide(total + count - 1, count)
    return [*[part] * (count - 1), total - part * (count - 1)] if node.attrs["num_outputs"] == count else None


@infers("Pad")
def _pad(node: Node, model: Model) -> Fact:
    source, amounts = fact_of(node.inputs[0]), pad_amounts(node)
    if source.shape is None or amounts is None:
        return _same_rank(node)
    return Fact(source.dtype, tuple(dim + pair[0] + pair[1] for dim, pair in zip(source.shape, amounts, strict=True)))
