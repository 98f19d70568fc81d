"""Exp and Tanh of float32, with the bits that ONNX Runtime gives them on a CPU that has fused multiply-add.

The runtime's polynomials are a few last digits from the true values, and later ops can magnify that difference past
the tolerance. So numpy's own functions cannot fold these ops, and starting the runtime takes longer than most jobs.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphmill.engine.ir import Array

_MAX_ELEMENTS = 2**20
"""The steps take several times the memory of their input."""

# Coefficients, from the highest power down.
_TANH_ODD = (
    *(-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-08),
    *(1.48572235717979e-05, 6.37261928875436e-04, 4.89352455891786e-03),
)
_TANH_EVEN = (1.19825839466702e-06, 1.18534705686654e-04, 2.26843463243900e-03, 4.89352518554385e-03)
_EXP = (*map(float.fromhex, ("0x1.694p-10", "0x1.125edcp-7", "0x1.555b5ap-5", "0x1.55545p-3", "0x1.fffff6p-2")), 1, 1)
_LN_2_IN_PARTS = (6.93145752e-1, 1.42860677e-6)
_NO_FRACTION = np.float32(1.5 * 2**23)
"""Adding this rounds a float32 to an integer."""


def tanh(attrs: dict[str, Any], x: Array) -> Array | None:
    if not _is_covered(x, np.inf):
        return None
    x = x.clip(np.float32(-9), np.float32(9))
    square = x * x
    return np.asarray(_polynomial(_TANH_ODD, square) * x / _polynomial(_TANH_EVEN, square))


def exp(attrs: dict[str, Any], x: Array) -> Array | None:
    if not _is_covered(x, 80):  # the runtime clamps near the ends of float32's range
        return None
    power_of_two, rest = _multiply_add(x, 1 / np.log(2), _NO_FRACTION) - _NO_FRACTION, x
    for part in _LN_2_IN_PARTS:
        rest = _multiply_add(power_of_two, -part, rest)
    return np.asarray(np.ldexp(_polynomial(_EXP, rest), power_of_two.astype("int32")))


def _is_covered(x: Array, largest: float) -> bool:
    return x.dtype == "float32" and x.size <= _MAX_ELEMENTS and bool((np.abs(x) <= largest).all())


def _polynomial(coefficients: Sequence[float], x: Array) -> Array:
    result = np.asarray(coefficients[0], "float32")
    for coefficient in coefficients[1:]:
        result = _multiply_add(result, x, coefficient)
    return result


def _multiply_add(*operands: Any) -> Array:
    """Returns `a * b + c` without rounding the product, which float64 holds exactly."""
    a, b, c = (np.asarray(operand, "float32").astype("float64") for operand in operands)
    return np.asarray(a * b + c, "float32")
