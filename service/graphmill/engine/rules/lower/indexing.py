"""Lowers the ops that pick or place elements by index, mostly to Gather."""

from math import prod

import numpy as np

from graphmill.engine.rules.lower.indicators import order
from graphmill.engine.rules.lower.masks import flat_positions
from graphmill.engine.rules.lower.terms import Site, Term, concat, fixed, formula, known, require
from graphmill.engine.shapes.dims import product
from graphmill.engine.shapes.facts import dtype_of, fact_of
from graphmill.engine.shapes.operands import permutation, slice_windows, static_window

_MAX_SLICES = 8
_MAX_COMPARED = 2**22


def _strides(shape: tuple[int, ...]) -> list[int]:
    require(prod(shape) < 2**31)
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _narrowest(indices: Term) -> Term:
    """Returns the indices from before a Cast to int64, which some ops need and Gather does not."""
    cast = indices.value.produced_by("Cast")
    return Term(indices.site, cast.inputs[0]) if cast and dtype_of(cast.inputs[0]) == "int32" else indices


def _offsets(indices: Term, size: int, stride: int) -> Term:
    """Returns `indices * stride`. Looking that up counts negative indices from the end, and rejects wrong ones."""
    return indices.site.constant(np.arange(size) * stride, "int32").take(indices)


def _element_positions(x: Term, indices: Term, axis: int) -> Term:
    """Returns the place in the flattened `x` of each element that GatherElements or ScatterElements names."""
    strides = _strides(x.static_shape)
    others = [0 if place == axis else stride for place, stride in enumerate(strides)]
    offsets = _offsets(_narrowest(indices), x.static_shape[axis], strides[axis])
    return offsets + flat_positions(x.site, indices.static_shape, others)


def _row_positions(x: Term, indices: Term, batch_dims: int) -> tuple[Term, int]:
    """Returns the row that each index tuple of GatherND or ScatterND names, and how many axes of `x` make the rows."""
    depth = batch_dims + fixed(indices.shape[-1])
    sizes = tuple(map(fixed, x.shape[:depth]))
    strides, spare = _strides(sizes), (1,) * (indices.rank - 1 - batch_dims)
    rows = flat_positions(x.site, sizes[:batch_dims] + spare, [*strides[:batch_dims], *spare])
    for axis in range(batch_dims, depth):
        rows += _offsets(_narrowest(indices).take(axis - batch_dims, indices.rank - 1), sizes[axis], strides[axis])
    return rows, depth


@formula("GatherElements")
def lower_gather_elements(site: Site, x: Term, indices: Term) -> Term:
    """Replaces GatherElements with a Gather from the flattened data."""
    return x.reshape([product(x.shape)]).take(_element_positions(x, indices, site["axis"]))


@formula("GatherND", any_rank=True)
def lower_gather_nd(site: Site, x: Term, indices: Term) -> Term:
    """Replaces GatherND with a Gather from data whose indexed axes are merged."""
    rows, depth = _row_positions(x, indices, site["batch_dims"] or 0)
    return x.reshape([product(x.shape[:depth]), *x.shape[depth:]]).take(rows)


@formula("ScatterND", "ScatterElements")
def lower_scatter(site: Site, x: Term, indices: Term, updates: Term) -> Term:
    """Replaces a scatter without a reduction with a Gather from the data and the updates."""
    require(site["reduction"] in (None, "none"))
    if site.op == "ScatterND":
        rows, depth = _row_positions(x, indices, 0)
    else:
        rows, depth = _element_positions(x, indices, site["axis"]), x.rank
    size, count, rest = fixed(product(x.shape[:depth])), prod(rows.static_shape), x.shape[depth:]
    table = concat([x.reshape([size, *rest]), updates.reshape([count, *rest])], 0)
    return table.take(_sources(rows, size, count)).reshape(x.shape)


@formula("ScatterND")
def lower_masked_assignment(site: Site, x: Term, indices: Term, updates: Term) -> Term:
    """Replaces `x[mask] = number`, which is exported as a ScatterND to the NonZero of the mask, with a Where."""
    transpose = known(indices.value.produced_by("Transpose"))
    mask = Term(site, known(transpose.inputs[0].produced_by("NonZero")).inputs[0])
    require(site["reduction"] in (None, "none") and permutation(transpose) == [1, 0])
    require(mask.rank and mask.shape == x.shape[: mask.rank])
    while spread := updates.value.produced_by("Expand", "Reshape"):
        updates = Term(site, spread.inputs[0])
    require(product(updates.shape) == 1)
    return mask.cast("bool").unsqueeze(*range(mask.rank, x.rank)).op("Where", updates.reshape([]), x)


def _sources(rows: Term, size: int, count: int) -> Term:
    """Returns, for each row, its own number or else `size` plus the number of the last update that names it."""
    require(rows.site.rewrite.can_afford(4 * size))
    own, updated = np.arange(size), size + np.arange(count)
    if (named := rows.value.array()) is not None:
        own[named.ravel()] = updated
        return rows.term(own)
    require(0 < size * count <= _MAX_COMPARED)
    sign = order(rows.reshape([1, count]), rows.term(own[:, np.newaxis]), -1)
    distances = (1 - sign * sign) * (sign.term(updated) - own[:, np.newaxis])
    return (distances.clip(0).reduce("ReduceMax", [1], keepdims=False) + own).cast("int32")


@formula("Gather")
def lower_gather_to_slices(site: Site, x: Term, indices: Term) -> Term:
    """Replaces a Gather of a few constant runs of indices with Slices."""
    axis, named = site["axis"], known(indices.value.array()).ravel()
    size = fixed(x.shape[axis])
    require(named.size and -size <= named.min() and named.max() < size)
    named = named % size
    runs = np.split(named, np.flatnonzero(np.diff(named) != 1) + 1)
    require(len(runs) <= _MAX_SLICES)
    return concat([x.slice(axis, int(run[0]), int(run[-1]) + 1) for run in runs], axis).reshape(site.output.shape)


@formula("Slice")
def lower_slice_to_gather(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces Slice with a Gather for each axis."""
    for window in known(slice_windows(site.node)):
        x = x.take(np.array(known(static_window(window, fixed(x.shape[window.axis])))), window.axis)
    return x


@formula("OneHot")
def lower_one_hot(site: Site, indices: Term, depth: Term, values: Term) -> Term:
    """Replaces OneHot with arithmetic on the distance of each index from each class."""
    count, axis = int(known(depth.value.array()).item()), site.node.attrs.get("axis", -1) % (indices.rank + 1)
    require(0 < count <= 2**24 and site.rewrite.can_afford(4 * count))
    whole = indices.cast("int64" if site.takes("int64") else "int32") if indices.is_float else _narrowest(indices)
    places = whole.cast("float32")
    if indices.range.low < 0:  # those that are still negative then name no class
        places -= places.clip(-1, 0) * count
    distances = places.unsqueeze(axis) - np.arange(count).reshape([count] + [1] * (indices.rank - axis))
    hits = (1 - distances * distances).op("Relu")
    pair = values.value.array()
    return hits.cast(values.dtype) if pair is not None and pair.tolist() == [0, 1] else values.take(hits.cast("int32"))


@formula("Trilu")
def lower_trilu(site: Site, x: Term, shift: Term | None = None) -> Term:
    """Replaces Trilu with a Where."""
    require(x.dtype != "string")
    rows, columns = (site.positions(dim, "float32") for dim in x.shape[-2:])
    diagonal = rows.unsqueeze(1)
    if shift is not None and fact_of(shift.value).ints != [0]:
        diagonal += shift.reshape([]).cast("float32")
    return columns.op("Less" if site["upper"] else "Greater", diagonal).op("Where", x.term(0), x)
