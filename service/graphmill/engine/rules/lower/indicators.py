"""Arithmetic that compares and selects without bool tensors. An indicator is a tensor of floats that are 0 or 1."""

from math import ceil, log2

from graphmill.engine.ir.dtypes import largest_float, smallest_float
from graphmill.engine.rules.lower.terms import Term, require

_EXACT_IN_FLOAT32 = 2**24
_HALF_WORD = 2**12


def saturate(x: Term, low: float) -> Term:
    """Returns 1 where `x` is positive, 0 where it is zero, and `low`, which is 0 or -1, where it is negative."""
    if not x.is_float:
        return x.cast("float32").clip(low, 1)
    # No single factor takes the smallest positive float to 1.
    factor = 2.0 ** ceil(-log2(smallest_float(x.dtype)) / 2)
    return ((x * factor).clip(low, 1) * factor).clip(low, 1)


def split_infinity(x: Term) -> tuple[Term, Term]:
    """Returns `x` clipped to the finite floats, and a tensor that is -1 or 1 where `x` is infinite and else 0."""
    limit = largest_float(x.dtype)
    finite = x.clip(-limit, limit)
    return finite, (x - finite).clip(-1, 1)


def order(a: Term, b: Term, low: float) -> Term:
    """Returns 1 where `a > b`, 0 where they are equal, `low` (0 or -1) where `a < b`, and NaN where either is NaN."""
    ranges = a.range, b.range
    if a.is_float:
        if any(found.is_bounded for found in ranges):
            return saturate(a - b, low)
        (finite_a, infinite_a), (finite_b, infinite_b) = split_infinity(a), split_infinity(b)
        return saturate((finite_a - finite_b) + (infinite_a - infinite_b), low)
    if any(found.magnitude < _EXACT_IN_FLOAT32 for found in ranges):
        return (a.cast("float32") - b.cast("float32")).clip(low, 1)
    # The difference may overflow, and a cast may round. Neither happens to the high and low parts.
    require(a.dtype in ("int32", "int64"))
    high_a, high_b = a / _HALF_WORD, b / _HALF_WORD
    rest = (a - high_a * _HALF_WORD) - (b - high_b * _HALF_WORD)
    return ((high_a - high_b).cast("float32") * _HALF_WORD + rest.cast("float32")).clip(low, 1)


def masked(x: Term, keep: Term) -> Term:
    """Returns `x` where the indicator is 1 and 0 elsewhere, also for infinities. A NaN in `x` always stays."""
    if x.range.is_bounded:
        return x * keep
    finite, infinite = split_infinity(x)
    return finite * keep + (infinite * keep) * largest_float(x.dtype)  # the sum of two largest floats is infinite


def blend(keep: Term, a: Term, b: Term) -> Term:
    """Returns `a` where the indicator is 1, and `b` elsewhere. A NaN in either stays."""
    return masked(a, keep.cast(a.dtype)) + masked(b, (1 - keep).cast(a.dtype))


def open_hidden_rows(bias: Term, axis: int, *, lowest_hides: bool) -> tuple[Term, Term]:
    """Returns a Softmax operand whose rows of only -inf are finite, and an indicator of the other rows.

    With `lowest_hides`, the lowest finite float counts as -inf in the indicator.
    """
    limit = largest_float(bias.dtype)
    finite = bias.clip(-limit)
    hidden = (bias - finite).clip(-1, 0)
    visible = (finite + limit).clip(0, 1) if lowest_hides else hidden + 1
    seen = saturate(visible.reduce("ReduceMean", [axis]), 0)
    return finite + (hidden * seen) * limit, seen
