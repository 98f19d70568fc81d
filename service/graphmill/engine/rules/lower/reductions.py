"""Lowers reductions, global pools, Softmax and running sums."""

from collections.abc import Sequence
from math import inf

import numpy as np

from graphmill.engine.ir.dtypes import largest_float
from graphmill.engine.rules.lower.indicators import split_infinity
from graphmill.engine.rules.lower.terms import LARGEST_HALF, Site, Term, concat, fixed, formula, known, require
from graphmill.engine.shapes import shape_of
from graphmill.engine.shapes.dims import at_least, product
from graphmill.engine.shapes.facts import fact_of
from graphmill.engine.shapes.operands import normalize_axes, reduced_axes

_PAIRWISE = {"ReduceMax": "Max", "ReduceMin": "Min", "ReduceProd": "Mul", "ReduceSum": "Add"}


def _axes(site: Site) -> list[int]:
    return sorted(known(reduced_axes(site.node)))


def _reduce(site: Site, x: Term, op: str) -> Term:
    """Applies another reduction over the node's axes."""
    return x.reduce(op, _axes(site), keepdims=site["keepdims"])


def _drop_axes(site: Site, kept: Term) -> Term:
    """Removes the reduced axes, unless the node keeps them."""
    return kept if site["keepdims"] or not _axes(site) else kept.op("Squeeze", axes=_axes(site))


def _as_rows(site: Site, x: Term) -> Term:
    """Returns a matrix with one row for each element of the result."""
    axes = _axes(site)
    others = [axis for axis in range(x.rank) if axis not in axes]
    sizes = [product(x.shape[axis] for axis in group) for group in (others, axes)]
    return x.transpose(others + axes).reshape(sizes)


@formula("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def lower_reduction_to_sum(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces ReduceL1, ReduceL2, ReduceSumSquare and ReduceLogSum with ReduceSum and elementwise ops."""
    wide, last = x.widened(), {"ReduceL2": "Sqrt", "ReduceLogSum": "Log"}.get(site.op)
    require(x.is_float or last is None)
    wide, size = wide.scaled_down(_axes(site)) if last else (wide, None)
    addends = abs(wide) if site.op == "ReduceL1" else wide if site.op == "ReduceLogSum" else wide * wide
    total = _reduce(site, addends, "ReduceSum")
    result = total if last is None else total.op(last)
    if size is None:
        return result.cast(x.dtype)
    return result * _drop_axes(site, size) if last == "Sqrt" else result + _drop_axes(site, size).op("Log")


def _exponentials(shifted: Term, axes: Sequence[int]) -> Term:
    """Returns the Exp of numbers up to 0, whose sum over the axes is at most their count."""
    count = product(shifted.shape[axis] for axis in axes) if shifted.is_half and shape_of(shifted.value) else 0
    if isinstance(count, int) and count > LARGEST_HALF:
        shifted.site.assume("the sum of the exponentials fits into float16")
    return shifted.op("Exp")


@formula("ReduceLogSumExp")
def lower_log_sum_exp(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces ReduceLogSumExp with its definition, shifted by the maximum so that it cannot overflow."""
    require(x.is_float)
    wide, axes = x.widened(), _axes(site)
    limit = largest_float(wide.dtype)
    shift = wide.reduce("ReduceMax", axes).clip(-limit, limit)
    return _drop_axes(site, _exponentials(wide - shift, axes).reduce("ReduceSum", axes).op("Log") + shift).cast(x.dtype)


@formula("ReduceSum")
def lower_sum_to_mean(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces a ReduceSum of floats with ReduceMean times the count."""
    wide, count = x.widened(), product(x.shape[axis] for axis in _axes(site))
    require(x.is_float and at_least(count, 1) and not _holds_whole_numbers(x))
    return (_reduce(site, wide, "ReduceMean") * site.count(count, wide.dtype)).cast(x.dtype)


def _holds_whole_numbers(x: Term) -> bool:
    """Tells whether a float tensor is cast from integers or a mask. Its sum is a count, which must not be rounded."""
    cast = x.value.produced_by("Cast")
    return cast is not None and not Term(x.site, cast.inputs[0]).is_float


@formula("ReduceSum")
def lower_sum_to_matmul(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces ReduceSum with a product with a column of ones."""
    rows = x if _axes(site) == [x.rank - 1] else _as_rows(site, x)
    require(fixed(rows.shape[-1]) > 0 and (x.is_float or x.dtype in ("int32", "int64")))
    return (rows @ np.ones((fixed(rows.shape[-1]), 1))).reshape(site.output.shape)


@formula("ReduceMean")
def lower_mean_to_sum(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces ReduceMean with ReduceSum over the count."""
    wide, count = x.widened(), product(x.shape[axis] for axis in _axes(site))
    require(x.is_float and count != 0)
    small, size = wide.scaled_down(_axes(site))
    mean = _reduce(site, small, "ReduceSum") / site.count(count, wide.dtype)
    return mean.cast(x.dtype) if size is None else mean * _drop_axes(site, size)


@formula("ReduceMean", "ReduceMax")
def lower_reduction_to_pool(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces ReduceMean and ReduceMax with a global pool."""
    require(x.dtype in ("float16", "float32") and 0 not in x.shape)
    op = "GlobalAveragePool" if site.op == "ReduceMean" else "GlobalMaxPool"
    if x.rank > 2 and _axes(site) == list(range(2, x.rank)):
        image = x
    else:
        rows = _as_rows(site, x)
        image = rows.reshape([rows.shape[0], 1, rows.shape[1], 1])
    pooled = image.op(op)
    if site.op == "ReduceMax" and x.range.low == -inf:
        # ONNX Runtime's pools give the lowest finite float for a window of -inf.
        pooled += split_infinity(image)[1].op(op).clip(-1, 0) * largest_float(x.dtype)
    return pooled.reshape(site.output.shape)


@formula("ReduceMax", "ReduceMin")
def lower_reduction_by_negation(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces ReduceMin with the negated ReduceMax of the negated input, and the other way round."""
    require(x.is_float)
    return -_reduce(site, -x, "ReduceMax" if site.op == "ReduceMin" else "ReduceMin")


@formula(*_PAIRWISE)
def lower_reduction_by_halves(site: Site, x: Term, *_: Term | None) -> Term:
    """Reduces each axis by combining its two halves, again and again."""
    op = _PAIRWISE[site.op]
    require(site.has(op) or not x.is_float)  # a lowered Max of floats takes too many nodes to repeat
    wide = x.widened()
    for axis in _axes(site):
        require(fixed(wide.shape[axis]) > 0)
        odd_ones = []
        while (size := fixed(wide.shape[axis])) > 1:
            half = size // 2
            odd_ones += [wide.slice(axis, size - 1, size)] if size % 2 else []
            wide = wide.slice(axis, 0, half).op(op, wide.slice(axis, half, 2 * half))
        for odd_one in odd_ones:
            wide = wide.op(op, odd_one)
    return _drop_axes(site, wide).cast(x.dtype)


@formula("GlobalAveragePool", "GlobalMaxPool")
def lower_global_pool_to_pool(site: Site, x: Term) -> Term:
    """Replaces a global pool with a pool whose window is the whole input."""
    window = [fixed(dim) for dim in x.shape[2:]]
    require(0 < len(window) <= 3 and all(window))
    return x.op(site.op.removeprefix("Global"), kernel_shape=window)


@formula("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def lower_global_pool_to_reduction(site: Site, x: Term) -> Term:
    """Replaces a global pool with a reduction."""
    require(site["p"] in (None, 1, 2))
    op = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax"}.get(site.op, f"ReduceL{site['p']}")
    return x.reduce(op, range(2, x.rank))


@formula("Softmax", "LogSoftmax")
def lower_softmax(site: Site, x: Term) -> Term:
    """Replaces Softmax and LogSoftmax with their definitions, shifted by the maximum so that they cannot overflow."""
    axes = [site["axis"]] if site.rewrite.opset >= 13 else range(site["axis"], x.rank)
    wide = x.widened()
    shifted = wide - wide.reduce("ReduceMax", axes)
    weights = _exponentials(shifted, axes)
    if site.op == "Softmax":
        return (weights / weights.reduce("ReduceSum", axes)).cast(x.dtype)
    return (shifted - _log_of_sum(weights, axes)).cast(x.dtype)


def _log_of_sum(weights: Term, axes: Sequence[int]) -> Term:
    """Returns the logarithm of a sum whose largest term is 1.

    If the target has the ops, the other terms are summed apart, so that they count even where 1 would absorb them.
    """
    if not weights.site.has("Floor", "Add", "Div"):
        return weights.reduce("ReduceSum", axes).op("Log")
    ones = weights.op("Floor")
    rest = (weights - ones).reduce("ReduceSum", axes) + (ones.reduce("ReduceSum", axes) - 1)
    total = rest + 1
    return total.op("Log") + (rest - (total - 1)) / total


@formula("Softmax", "LogSoftmax")
def lower_softmax_to_last_axis(site: Site, x: Term) -> Term:
    """Moves the axis of a Softmax or LogSoftmax to the end, for targets that take no other."""
    axis, last = site["axis"], x.rank - 1
    require(site.rewrite.opset >= 13 and axis != last)
    swap = [{axis: last, last: axis}.get(place, place) for place in range(x.rank)]
    return x.transpose(swap).op(site.op, axis=-1).transpose(swap)


def _running_axis(x: Term, axis: Term) -> int:
    return known(normalize_axes(fact_of(axis.value).ints, x.rank))[0]


@formula("CumSum")
def lower_cumsum_to_matmul(site: Site, x: Term, axis: Term) -> Term:
    """Replaces CumSum with a product with a triangle of ones, which is exact for finite numbers."""
    place, last = _running_axis(x, axis), x.rank - 1
    size = fixed(x.shape[place])
    require(size > 0 and site.rewrite.can_afford(8 * size * size))
    if not x.range.is_finite:
        site.assume("the input of a CumSum is finite")
    triangle = np.triu(np.ones((size, size)), site["exclusive"])
    swap = [{place: last, last: place}.get(other, other) for other in range(x.rank)]
    return (x.transpose(swap) @ (triangle.T if site["reverse"] else triangle)).transpose(swap)


@formula("CumSum")
def lower_cumsum_to_shifts(site: Site, x: Term, axis: Term) -> Term:
    """Replaces CumSum with additions of shifted copies, at distances that double."""
    place = _running_axis(x, axis)
    size, step = fixed(x.shape[place]), -1 if site["reverse"] else 1

    def part(whole: Term, start: int, end: int) -> Term:
        """Returns a slice whose bounds are counted from the side at which the sum starts."""
        return whole.slice(place, start, end) if step > 0 else whole.slice(place, size - end, size - start)

    if site["exclusive"] and size:
        pads = [0] * (2 * x.rank)
        pads[place if step > 0 else place + x.rank] = 1
        require(size > 1)
        x = part(x, 0, size - 1).op("Pad", pads=pads)
    distance = 1
    while distance < size:
        x = concat([part(x, 0, distance), part(x, distance, size) + part(x, 0, size - distance)][::step], place)
        distance *= 2
    return x
