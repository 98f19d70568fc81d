"""Proves that a tensor holds no NaN or no infinity, so that a lowering can take a shorter form."""

from collections.abc import Callable
from math import inf, isnan
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS, INTEGERS, NATIVE
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.rewrite.patterns import scalar_of
from graphmill.engine.rules.lower.upstream import region_before
from graphmill.engine.shapes import dtype_of, shape_of

_float_info: Callable[[str], Any] = ml_dtypes.finfo
_MAX_READ_BYTES = 2**22
_SELECTS = ops_with(Trait.MOVES_DATA) - {"Concat", "Pad"}
_ARITHMETIC = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}
_FOLLOWED = (
    *sorted(_SELECTS),
    *_ARITHMETIC,
    *("Abs", "Cast", "Clip", "Concat", "Exp", "Max", "Min", "ReduceMean", "ReduceSum", "Relu", "Sigmoid", "Sqrt"),
    *("Tanh", "Where"),
)


class Range(NamedTuple):
    """Bounds on the elements that are numbers, and whether any element may be NaN."""

    low: float = -inf
    high: float = inf
    may_be_nan: bool = True

    @property
    def is_bounded(self) -> bool:
        return -inf < self.low and self.high < inf

    @property
    def is_finite(self) -> bool:
        return self.is_bounded and not self.may_be_nan


def largest_float(dtype: str) -> float:
    return float(_float_info(dtype).max)


def smallest_float(dtype: str) -> float:
    return float(_float_info(dtype).smallest_subnormal)


def range_of(value: Value, proved: dict[Value, Range]) -> Range:
    """Returns what the constants and ops before a value prove about its elements. `proved` keeps earlier results."""

    def is_open(other: Value) -> bool:
        return other not in proved and dtype_of(other) in FLOATS and other.produced_by(*_FOLLOWED) is not None

    def lookup(other: Value) -> Range:
        if other not in proved:
            proved[other] = _own_range(other)
        return proved[other]

    for node in region_before(value, is_open):
        low, high, may_be_nan = _result_range(node, lookup)
        limit = largest_float(dtype_of(node.output) or "float16")
        low, high = -inf if low < -limit else min(low, limit), inf if high > limit else max(high, -limit)
        proved.update(dict.fromkeys(node.outputs, Range(low, high, may_be_nan)))
    return lookup(value)


def _own_range(value: Value) -> Range:
    """Returns the range of a constant, or that of a dtype."""
    dtype, const = dtype_of(value), value.const
    if const is not None and const.dtype in NATIVE and const.nbytes <= _MAX_READ_BYTES:
        array = const.numpy()
        numbers = array[~np.isnan(array)]
        low, high = (numbers.min(), numbers.max()) if numbers.size else (0, 0)
        return Range(float(low), float(high), numbers.size < array.size)
    if dtype in INTEGERS:
        return Range(float(np.iinfo(dtype).min), float(np.iinfo(dtype).max), False)
    return Range(0, 1, False) if dtype == "bool" else Range()


def _result_range(node: Node, lookup: Callable[[Value], Range]) -> Range:
    def of(port: int) -> Range:
        return lookup(node.inputs[port])

    if node.op in _SELECTS or node.op == "Cast":
        return of(0)
    if node.op in ("Concat", "Where", "Max", "Min"):
        lows, highs, nans = zip(*map(of, range(node.op == "Where", len(node.inputs))), strict=True)
        return Range(min(lows), max(highs), any(nans))
    if node.op in _ARITHMETIC:
        return _arithmetic_range(node, of(0), of(1))
    if node.op == "Clip":
        low, high = (node.attrs.get(name, scalar_of(node.input(port))) for port, name in ((1, "min"), (2, "max")))
        if low is not None and high is not None and low <= high:
            return Range(min(max(of(0).low, low), high), min(max(of(0).high, low), high), of(0).may_be_nan)
    if node.op in ("Abs", "Relu"):
        return Range(0, max(-of(0).low, of(0).high), of(0).may_be_nan)
    if node.op in ("Sigmoid", "Tanh"):
        return Range(-1, 1, of(0).may_be_nan)
    if node.op in ("ReduceMean", "ReduceSum") and of(0).low >= 0:
        dims = shape_of(node.inputs[0])
        return Range(0, inf, of(0).may_be_nan or dims is None or not all(isinstance(d, int) and d for d in dims))
    return Range(0) if node.op in ("Exp", "Sqrt") else Range()


def _arithmetic_range(node: Node, left: Range, right: Range) -> Range:
    with np.errstate(all="ignore"):
        corners = _ARITHMETIC[node.op].outer(np.array(left[:2], float), np.array(right[:2], float)).ravel().tolist()
    if any(map(isnan, corners)):
        return Range(0) if node.op == "Mul" and node.inputs[0] is node.inputs[1] else Range()
    zero_times_infinity = node.op == "Mul" and any(
        first.low <= 0 <= first.high and not second.is_bounded for first, second in ((left, right), (right, left))
    )
    low = 0 if node.op == "Mul" and node.inputs[0] is node.inputs[1] else min(corners)
    return Range(low, max(corners), left.may_be_nan or right.may_be_nan or zero_times_infinity)
