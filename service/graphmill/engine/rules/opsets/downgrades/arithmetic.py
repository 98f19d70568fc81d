"""Converts elementwise ops and casts."""

import numpy as np
from onnx import TensorProto

from graphmill.engine.formats.onnx.types import DTYPE_CODES, DTYPE_NAMES
from graphmill.engine.ir.dtypes import BITS, FLOATS
from graphmill.engine.rules.opsets.downgrades.declaring import Downgrade, before
from graphmill.engine.shapes import dtype_of


@before(12, "GreaterOrEqual", "LessOrEqual")
def _comparison_or_equal(change: Downgrade) -> None:
    """Joins two comparisons, since negating the opposite one would be true for NaN."""
    strict = change.op(change.node.op.removesuffix("OrEqual"), *change.node.inputs)
    change.replace(change.op("Or", strict, change.op("Equal", *change.node.inputs)))


@before(15, "CastLike")
def _cast_to_known_dtype(change: Downgrade) -> None:
    change.replace(change.op("Cast", change.data, to=DTYPE_CODES[change.need_dtype(change.node.inputs[1])]))


@before(24, "Cast", "CastLike")
def _cast_rounding(change: Downgrade) -> None:
    """Drops `round_mode`, which matters only for a dtype that the older op lacks."""
    if (dtype_of(change.node.output) or "").endswith("fnuz") and change.node.attrs.get("saturate", 1):
        change.refuse("saturating an infinity to a float8 without infinities")
    change.edit(round_mode=None)


@before(19, "Cast", "CastLike", "QuantizeLinear")
def _saturation(change: Downgrade) -> None:
    """Drops `saturate`, which matters only for dtypes that the older op lacks."""
    change.edit(saturate=None)


@before(12, "Pow")
def _power_of_one_dtype(change: Downgrade) -> None:
    """Gives the base and the exponent one float dtype that holds both."""
    base, exponent = change.node.inputs
    dtype, exponent_dtype = change.need_dtype(base), change.need_dtype(exponent)
    if dtype == exponent_dtype and dtype in FLOATS:
        return
    if dtype == "int64":
        change.refuse("an int64 base")
    array = exponent.array()
    with np.errstate(over="ignore"):
        is_exact = dtype in FLOATS and array is not None and np.array_equal(array.astype(dtype), array)
    common = dtype if is_exact or (dtype == "float32" and BITS[exponent_dtype] < 32) else "float64"
    change.replace(change.cast(change.op("Pow", change.cast(base, common), change.cast(exponent, common)), dtype))


@before(28, "Mod")
def _float_remainder(change: Downgrade) -> None:
    """Gives a float remainder the sign of the divisor. The older op has only the one with the dividend's sign."""
    dividend, divisor = change.node.inputs
    if change.node.attrs.get("fmod") or (dtype := change.need_dtype(dividend)) not in FLOATS:
        return
    rest, sign = change.op("Mod", dividend, divisor, fmod=1), change.op("Sign", divisor)
    is_opposite = change.op("Less", change.op("Mul", rest, sign), change.rewrite.constant(0, dtype))
    corrected = change.op("Where", is_opposite, change.op("Add", rest, divisor), rest)
    change.replace(change.op("Mul", change.op("Abs", corrected), sign))  # this also gives a zero its sign


@before(28, "BitShift")
def _long_shift(change: Downgrade) -> None:
    """Makes a shift by the whole width or more give 0. The older op does not define it."""
    data, amount = change.node.inputs
    dtype, array = change.need_dtype(data), amount.array()
    if not dtype.startswith("u"):
        change.refuse("signed integers")
    if array is None or (array >= BITS[dtype]).any():
        is_short = change.op("Less", change.cast(amount, "float32"), change.rewrite.constant(BITS[dtype], "float32"))
        change.replace(change.op("Mul", change.rewrite.like(change.node, data, amount), change.cast(is_short, dtype)))


@before(29, "HammingWindow")
def _hamming_from_hann(change: Downgrade) -> None:
    """Scales and shifts a Hann window, since the older op has fixed coefficients that are not the new defaults."""
    attrs, rewrite = change.node.attrs, change.rewrite
    alpha, beta = attrs.get("alpha", 0.54), attrs.get("beta", 0.46)
    dtype = DTYPE_NAMES[attrs.get("output_datatype", TensorProto.FLOAT)]
    wide = "float64" if dtype == "float64" else "float32"
    hann = change.op("HannWindow", change.data, periodic=attrs.get("periodic"), output_datatype=DTYPE_CODES[wide])
    scaled = change.op("Mul", hann, rewrite.constant(2 * beta, wide))
    change.replace(change.cast(change.op("Add", scaled, rewrite.constant(alpha - beta, wide)), dtype))
