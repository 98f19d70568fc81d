"""Interval arithmetic that keeps track of infinities and NaN."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf, isnan

import numpy as np

from graphmill.engine.ir.dtypes import INTEGERS


@dataclass(frozen=True)
class ValueRange:
    """The numbers from `low` to `high`, and perhaps NaN. The bounds of integers are exact, as Python's integers are."""

    low: float
    high: float
    may_be_nan: bool = False

    @staticmethod
    def around(numbers: Iterable[float], may_be_nan: bool = False) -> "ValueRange":
        found = list(numbers)
        return ValueRange(min(found, default=0), max(found, default=0), may_be_nan)

    @staticmethod
    def of_dtype(dtype: str | None) -> "ValueRange":
        if dtype in INTEGERS:
            return ValueRange(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return ValueRange(0, 1) if dtype == "bool" else ValueRange(-inf, inf, True)

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    @property
    def is_bounded(self) -> bool:
        return self.magnitude < inf

    @property
    def is_finite(self) -> bool:
        return self.is_bounded and not self.may_be_nan

    def is_within(self, other: "ValueRange") -> bool:
        return other.low <= self.low and self.high <= other.high

    def __or__(self, other: "ValueRange") -> "ValueRange":
        return ValueRange(min(self.low, other.low), max(self.high, other.high), self.may_be_nan or other.may_be_nan)

    def __neg__(self) -> "ValueRange":
        return ValueRange(-self.high, -self.low, self.may_be_nan)

    def __add__(self, other: "ValueRange") -> "ValueRange":
        corners = [a + b for a in (self.low, self.high) for b in (other.low, other.high)]
        if any(map(isnan, corners)):
            return ValueRange.of_dtype(None)
        return ValueRange.around(corners, self.may_be_nan or other.may_be_nan)

    def __mul__(self, other: "ValueRange") -> "ValueRange":
        zero_times_infinity = any(a.low <= 0 <= a.high and not b.is_bounded for a, b in ((self, other), (other, self)))
        corners = (a and b and a * b for a in (self.low, self.high) for b in (other.low, other.high))
        return ValueRange.around(corners, self.may_be_nan or other.may_be_nan or zero_times_infinity)

    def at_least(self, other: "ValueRange") -> "ValueRange":
        return ValueRange(max(self.low, other.low), max(self.high, other.high), self.may_be_nan or other.may_be_nan)

    def at_most(self, other: "ValueRange") -> "ValueRange":
        return -(-self).at_least(-other)

    def rounded_to(self, dtype: str) -> "ValueRange":
        """Returns an interval that holds these floats both before and after rounding, since runtimes may skip that."""
        with np.errstate(over="ignore"):
            return self | ValueRange.around(np.array([self.low, self.high], float).astype(dtype).astype(float).tolist())
