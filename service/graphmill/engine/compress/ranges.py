"""Chooses the range that the 256 levels of an int8 activation cover."""

from math import inf
from typing import NamedTuple

import numpy as np

from graphmill.engine.ir import Array, Value

_DROPPED_BITS = 18
"""A bin holds the floats with the same sign, exponent and first five bits, so no range must be known in advance."""
_BINS = 2 ** (32 - _DROPPED_BITS)
_CLIPPING_WEIGHT = 8
"""Clipping harms more than rounding of the same size: it errs in one direction, and on the strongest features."""
_SHARES = np.geomspace(1, 1 / 64, 31)
_MIN_WIDTH = 1e-12
_FLAT_OUTSIDE = {
    "Gelu": (-4, inf),
    "HardSwish": (-3, inf),
    "Relu": (0, inf),
    "Sigmoid": (-9, 9),
    "Swish": (-9, inf),
    "Tanh": (-5, 5),
}
"""These ops give nearly the same result for all inputs beyond a bound, so levels there would be wasted."""


class Range(NamedTuple):
    """The levels of an activation. Signed ones are symmetric around zero, as engines without uint8 require."""

    low: float
    high: float
    is_signed: bool = False
    bits: int = 8

    @property
    def scale(self) -> Array:
        width = 2 * max(self.high, -self.low) if self.is_signed else max(self.high, 0) - min(self.low, 0)
        return np.array(max(width, _MIN_WIDTH) / (2**self.bits - 1), "float32")

    @property
    def zero_point(self) -> Array:
        if self.is_signed:
            return np.array(0, f"int{self.bits}")
        return np.array(np.rint(-min(self.low, 0) / self.scale).clip(0, 2**self.bits - 1), f"uint{self.bits}")

    def rounded(self, array: Array) -> Array:
        """Returns what QuantizeLinear and then DequantizeLinear make of an array."""
        lowest = -(2 ** (self.bits - 1)) if self.is_signed else -int(self.zero_point)
        return np.asarray(np.rint(array / self.scale).clip(lowest, lowest + 2**self.bits - 1) * self.scale)

    def error_of(self, array: Array) -> Array:
        return np.asarray(self.rounded(array) - array)


class Histogram:
    """Counts the elements of one activation over any number of samples."""

    def __init__(self) -> None:
        self._counts = np.zeros(_BINS, "int64")
        self._low = self._high = 0.0
        self.is_finite = True

    @property
    def is_usable(self) -> bool:
        return self.is_finite and bool(self._counts.any())

    def add(self, array: Array) -> None:
        low, high = float(array.min()), float(array.max())
        self.is_finite &= -inf < low <= high < inf
        self._low, self._high = min(self._low, low), max(self._high, high)
        self._counts += np.bincount(array.ravel().view("uint32") >> _DROPPED_BITS, minlength=_BINS)

    def best_range(self, value: Value, *, is_signed: bool) -> Range:
        """Returns the range with the least squared error, from clipping and from rounding together."""
        floor, ceiling = _bounds_that_matter(value)
        low, high = max(self._low, floor), min(self._high, ceiling)
        bins = np.flatnonzero(self._counts).astype("uint32")
        middles = (bins << _DROPPED_BITS | 1 << _DROPPED_BITS - 1).view("float32").astype("float64").clip(low, high)
        counts = self._counts[bins]
        lows, highs = low * _SHARES[:, None], high * _SHARES[:, None]
        below = (counts * (lows - middles).clip(0) ** 2).sum(axis=1)
        above = (counts * (middles - highs).clip(0) ** 2).sum(axis=1)
        widths = 2 * np.maximum(-lows, highs.T) if is_signed else highs.T - lows
        rounding = counts[abs(middles) > _MIN_WIDTH].sum() * (widths / 255) ** 2 / 12
        errors = _CLIPPING_WEIGHT * (below[:, None] + above) + rounding
        best_low, best_high = np.unravel_index(errors.argmin(), errors.shape)
        return Range(lows[best_low].item(), highs[best_high].item(), is_signed)


def _bounds_that_matter(value: Value) -> tuple[float, float]:
    """Returns the bounds beyond which the value's readers give nearly the same result."""
    gate = next((node for node in value.readers if node.is_op("Sigmoid")), None)
    product = gate.output.sole_reader if gate else None
    if product is not None and product.is_op("Mul") and set(value.readers) == {gate, product}:
        return _FLAT_OUTSIDE["Swish"]
    reader = value.sole_reader
    return _FLAT_OUTSIDE.get(reader.op if reader and not reader.domain else "", (-inf, inf))
