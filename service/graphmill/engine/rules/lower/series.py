"""Approximates Log, Sin and Cos with series, for targets that have little more than arithmetic."""

from math import factorial, pi

from graphmill.engine.rules.lower.terms import Site, Term, formula, polynomial, require

_ROOTS = 8
_LOG_BOUND = 2e-5
"""Most of this is the rounding of a logarithm near 100."""
_SINE_BOUND, _SINE_TERMS = 1e-5, 9
_TURN_HEAD = 6.28125
"""The first bits of 2 pi. Its products with small whole numbers are exact."""


def _as_float32(x: Term) -> Term:
    wide = x.widened()
    require(wide.dtype == "float32")
    return wide


@formula("Log")
def approximate_log(site: Site, x: Term) -> Term:
    """Approximates Log: square roots bring `x` near 1, where a series is good, and one Newton step refines it."""
    site.rewrite.approximate(_LOG_BOUND, "Log by square roots and a series")
    exact_root = _as_float32(x).op("Sqrt")
    near_one = root = exact_root.clip(2.0**-75, 2.0**64)  # this changes only 0 and inf
    for _ in range(_ROOTS - 1):
        near_one = near_one.op("Sqrt")
    ratio = (near_one - 1) / (near_one + 1)
    half = ratio * polynomial(ratio * ratio, [2**_ROOTS / odd for odd in (1, 3, 5)])
    infinite = exact_root / root - root / exact_root
    return ((half + (root / half.op("Exp") - 1)) * 2 + infinite).cast(x.dtype)


@formula("Sin", "Cos")
def approximate_sine(site: Site, x: Term) -> Term:
    """Approximates Sin and Cos with their Taylor series, after whole turns are taken off."""
    site.rewrite.approximate(_SINE_BOUND, f"{site.op} by a series, for angles up to 100,000")
    wide = _as_float32(x)
    nearest = ((wide * (1 / pi)).cast("int32") - (wide * (0.5 / pi)).cast("int32")).cast("float32")
    angle = (wide - nearest * _TURN_HEAD) - nearest * (2 * pi - _TURN_HEAD)
    is_odd = site.op == "Sin"
    series = polynomial(angle * angle, [(-1) ** n / factorial(2 * n + is_odd) for n in range(_SINE_TERMS)])
    return (series * angle if is_odd else series).cast(x.dtype)
