"""Lowers elementwise arithmetic."""

from functools import reduce
from math import inf, isfinite, log, log2

import numpy as np

from graphmill.engine.rewrite.patterns import scalar_of
from graphmill.engine.rules.lower.indicators import blend, order, saturate, split_infinity
from graphmill.engine.rules.lower.terms import Site, Term, formula, known, require
from graphmill.engine.rules.operand_checks import fits_into, uniform_of

_MAX_MULTIPLIED_POWER = 64
_ALL_WHOLE_FROM = {"float16": 2**10, "float32": 2**23}
"""The floats of at least this size are whole numbers."""


def _uniform(operand: Term, other: Term) -> float:
    """Returns the number that fills a constant operand, which must not broadcast the other operand."""
    require(fits_into(operand.value, other.value))
    return known(uniform_of(operand.value))


def _is_signed(x: Term) -> bool:
    return not x.dtype.startswith("u")


@formula("Neg")
def lower_neg(site: Site, x: Term) -> Term:
    """Replaces Neg with a product with -1."""
    return x * -1


@formula("Neg")
def lower_neg_to_sub(site: Site, x: Term) -> Term:
    """Replaces Neg with a subtraction from zero."""
    return -0.0 - x


@formula("Mul")
def lower_mul_to_neg(site: Site, x: Term, factor: Term) -> Term:
    """Replaces a product with -1 with Neg."""
    require(_uniform(factor, x) == -1)
    return x.op("Neg")


@formula("Sub")
def lower_sub(site: Site, a: Term, b: Term) -> Term:
    """Replaces `a - b` with `a + -b`."""
    require(_is_signed(a))
    return a + -b


@formula("Reciprocal")
def lower_reciprocal(site: Site, x: Term) -> Term:
    """Replaces Reciprocal with `1 / x`."""
    return 1 / x


@formula("Reciprocal", "Sqrt")
def lower_to_pow(site: Site, x: Term) -> Term:
    """Replaces Reciprocal and Sqrt with Pow."""
    if site.op == "Sqrt" and x.range.low == -inf:
        x = x.clip(-1)  # the root of -inf is NaN, but its power is inf
    return x.op("Pow", 0.5 if site.op == "Sqrt" else -1)


@formula("Div")
def lower_div(site: Site, a: Term, b: Term) -> Term:
    """Replaces a division of floats with a product with the reciprocal."""
    require(a.is_float)
    inverse = b.widened().op("Reciprocal")
    require(inverse.value.const is None or inverse.range.is_bounded)
    if inverse.is_half and inverse.value.const is None and uniform_of(a.value) != 1:
        site.assume("the reciprocal of a divisor fits into float16")
    return inverse.cast(a.dtype) if uniform_of(a.value) == 1 and a.rank == 0 else (a.widened() * inverse).cast(a.dtype)


@formula("Sum", "Mean")
def lower_sum(site: Site, *operands: Term) -> Term:
    """Replaces Sum and Mean with Adds."""
    if site.op == "Mean" and operands[0].is_half:  # the sum could overflow
        return reduce(Term.__add__, (operand / len(operands) for operand in operands))
    total = reduce(Term.__add__, operands)
    return total / len(operands) if site.op == "Mean" else total


@formula("Abs")
def lower_abs_to_leaky_relu(site: Site, x: Term) -> Term:
    """Replaces Abs with a LeakyRelu of slope -1."""
    require(x.is_float)
    return x.op("LeakyRelu", alpha=-1.0)


@formula("Abs")
def lower_abs_to_max(site: Site, x: Term) -> Term:
    """Replaces Abs with `max(x, -x)`."""
    return x.op("Max", -x) if _is_signed(x) else x


@formula("Abs")
def lower_abs_to_sign(site: Site, x: Term) -> Term:
    """Replaces Abs with a product with the sign."""
    return x * saturate(x, -1).cast(x.dtype)


@formula("Sign")
def lower_sign(site: Site, x: Term) -> Term:
    """Replaces Sign with large factors and Clips."""
    return saturate(x, -1).cast(x.dtype)


@formula("Max", "Min")
def lower_many_extremes(site: Site, *operands: Term) -> Term:
    """Replaces a Max or Min of any number of inputs with those of two."""
    require(len(operands) != 2)
    return reduce(lambda a, b: a.op(site.op, b), operands)


def _with_number(operands: tuple[Term, ...]) -> tuple[Term, float]:
    """Returns the computed one of two operands, and the number that fills the other."""
    require(len(operands) == 2)
    x, bound = operands if operands[0].value.const is None else operands[::-1]
    number = _uniform(bound, x)
    require(x.is_float and not np.isnan(number))
    return x, number


@formula("Max", "Min")
def lower_extreme_to_relu(site: Site, *operands: Term) -> Term:
    """Replaces `max(x, 0)` with `relu(x)`, and `min(x, 0)` with `-relu(-x)`."""
    x, number = _with_number(operands)
    require(number == 0)
    return x.op("Relu") if site.op == "Max" else -(-x).op("Relu")


@formula("Max", "Min")
def lower_extreme_to_clip(site: Site, *operands: Term) -> Term:
    """Replaces a Max or Min with one number with Clip."""
    x, number = _with_number(operands)
    return x.clip(low=number) if site.op == "Max" else x.clip(high=number)


@formula("Max", "Min")
def lower_extreme_by_negation(site: Site, *operands: Term) -> Term:
    """Replaces `min(a, b)` with `-max(-a, -b)`, and the other way round."""
    require(len(operands) == 2 and operands[0].is_float)
    return -(-operands[0]).op("Max" if site.op == "Min" else "Min", -operands[1])


@formula("Max", "Min")
def lower_extreme_to_arithmetic(site: Site, *operands: Term) -> Term:
    """Replaces Max and Min with masked products. Unlike `a + relu(b - a)`, they are exact at any size."""
    require(len(operands) == 2 and site.has("Clip"))  # a Clip would be lowered to Max and Min
    a, b = operands
    greater = order(a, b, 0)
    return blend(greater, a, b) if site.op == "Max" else blend(greater, b, a)


@formula("Pow")
def lower_pow_to_products(site: Site, x: Term, exponent: Term) -> Term:
    """Multiplies out a small constant power that is whole, or half of a whole number."""
    power = _uniform(exponent, x)
    require(abs(power) <= _MAX_MULTIPLIED_POWER and float(2 * power).is_integer() and power != 0)
    require(x.is_float or (power > 0 and float(power).is_integer()))
    whole, has_half = divmod(round(2 * abs(power)), 2)
    base = _as_fractional_base(x) if has_half else x
    factors = [base.op("Sqrt")] if has_half else []
    if power < 0 and whole:  # the power of the reciprocal overflows only if the result does
        base, factors = 1 / base, [1 / root for root in factors]
    for bit in range(whole.bit_length()):
        base = base * base if bit else base
        factors += [base] * (whole >> bit & 1)
    product = reduce(Term.__mul__, factors)
    return 1 / product if power < 0 and not whole else product


def _as_fractional_base(x: Term) -> Term:
    """Turns -inf into inf, since a fractional power of the two is the same."""
    return x if x.range.low > -inf else x * (split_infinity(x)[1].clip(-1, 0) * 2 + 1)


@formula("Pow")
def lower_pow_to_exp(site: Site, x: Term, exponent: Term) -> Term:
    """Replaces Pow with `exp(exponent * log(x))`."""
    require(x.is_float)
    wide, base, power = x.widened(), scalar_of(x.value), uniform_of(exponent.value)
    if base is not None and 0 < base < inf and base != 1:
        logarithm = wide.term(np.full(x.static_shape, log(base)))
    elif power is not None and isfinite(power) and not float(power).is_integer():
        logarithm = _as_fractional_base(wide).op("Log")
    else:
        require(power is None)
        site.assume("the base of a Pow is positive, and both operands are finite")
        logarithm = wide.op("Log")
    return (logarithm * exponent.cast(wide.dtype)).op("Exp").cast(x.dtype)


def _truncated_remainder(a: Term, b: Term) -> Term:
    return a - (a / b) * b


@formula("Mod")
def lower_integer_mod(site: Site, a: Term, b: Term) -> Term:
    """Replaces a Mod of integers with divisions. A second remainder gives the result the divisor's sign."""
    require(not a.is_float)
    remainder = _truncated_remainder(a, b)
    if site["fmod"] or not _is_signed(a):
        return remainder
    if b.range.magnitude > np.iinfo(a.dtype).max // 2:
        site.assume("the divisor of a Mod is at most half of the largest integer")
    return _truncated_remainder(remainder + b, b)


@formula("Mod")
def lower_integer_mod_by_signs(site: Site, a: Term, b: Term) -> Term:
    """Replaces a Mod of integers with a division, and adds the divisor where the remainder has the other sign."""
    require(not a.is_float and _is_signed(a) and not site["fmod"])
    remainder = _truncated_remainder(a, b)
    differs = (-(saturate(remainder, -1) * saturate(b, -1))).clip(0, 1)
    return remainder + b * differs.cast(a.dtype)


@formula("Mod")
def lower_float_mod(site: Site, a: Term, b: Term) -> Term:
    """Replaces a Mod of floats with Floor. It is exact in float64, or if the divisor is a power of two."""
    require(a.is_float and site["fmod"])
    divisor, dtype = abs(scalar_of(b.value) or 0), a.dtype
    if not (1 <= divisor < inf and log2(divisor).is_integer()):
        require(dtype != "float64")
        site.assume("the divisor of a Mod is finite, and the quotient is below 2**29")
        a, b = a.cast("float64"), b.cast("float64")
    size, period = abs(a), abs(b)
    return ((size - (size / period).op("Floor") * period) * a.op("Sign")).cast(dtype)


@formula("Floor", "Ceil")
def lower_floor_to_cast(site: Site, x: Term) -> Term:
    """Replaces Floor and Ceil with a Cast to integers, and corrects the side to which that rounds."""
    limit = known(_ALL_WHOLE_FROM.get(x.dtype))
    small = x.clip(-limit, limit)
    fraction = small - small.cast("int32").cast(x.dtype)
    truncated = x - fraction
    return truncated - saturate(-fraction, 0) if site.op == "Floor" else truncated + saturate(fraction, 0)


@formula("Floor", "Ceil")
def lower_floor_by_negation(site: Site, x: Term) -> Term:
    """Replaces `ceil(x)` with `-floor(-x)`, and the other way round."""
    return -(-x).op("Ceil" if site.op == "Floor" else "Floor")
