"""Lowers activation functions."""

from math import inf, pi, sqrt

from graphmill.engine.ir.dtypes import largest_float
from graphmill.engine.rewrite.patterns import scalar_of
from graphmill.engine.rules.lower.terms import Site, Term, formula, known, polynomial, require

_ERF_ARGUMENT = (1.12837971, 0.102765482, -1.84384974e-4, -6.25718203e-4, 8.97119453e-5, -5.98555899e-6, 1.58950643e-7)
"""A minimax fit of P in `erf(x) = tanh(x * P(x * x))`, with an error of 6e-8. P grows, so `x` needs no clipping."""
_ERF_BOUND, _GELU_BOUND = 5e-7, 2e-6
_MISH_IS_IDENTITY = 20


def _relu(x: Term) -> Term:
    return x.op("Relu")


@formula("Relu")
def lower_relu(site: Site, x: Term) -> Term:
    """Replaces Relu with the larger of `x` and 0."""
    return x.op("Max", 0)


@formula("Clip")
def lower_clip(site: Site, x: Term, low: Term | None = None, high: Term | None = None) -> Term:
    """Replaces Clip with Max and Min."""
    for op, name, bound, sign in (("Max", "min", low, -1), ("Min", "max", high, 1)):
        if bound is None and x.is_float:
            bound = x.term(site.node.attrs.get(name, sign * largest_float(x.dtype)))
        if bound is not None and scalar_of(bound.value) != sign * inf:
            x = x.op(op, bound)
    return x


@formula("Clip")
def lower_clip_to_relu(site: Site, x: Term, *_: Term | None) -> Term:
    """Replaces a Clip from 0 to a small bound, such as Relu6, with two Relus."""
    high = known(site["max"])
    require(x.is_float and site["min"] == 0 and isinstance(high, float) and 1 <= high <= 8)
    bound = x.term(high)
    return bound - _relu(bound - _relu(x))


@formula("LeakyRelu")
def lower_leaky_relu(site: Site, x: Term) -> Term:
    """Replaces LeakyRelu with a PRelu."""
    return x.op("PRelu", [site.number("alpha")] if x.rank else site.number("alpha"))


@formula("PRelu")
def lower_prelu_to_leaky_relu(site: Site, x: Term, slope: Term) -> Term:
    """Replaces a PRelu that has one slope with LeakyRelu."""
    require(x.dtype in ("float16", "float32") and slope.rank <= x.rank)
    return x.op("LeakyRelu", alpha=float(known(scalar_of(slope.value))))


@formula("PRelu")
def lower_prelu(site: Site, x: Term, slope: Term) -> Term:
    """Replaces PRelu with `relu(x) - slope * relu(-x)`."""
    return _relu(x) + _relu(-x) * -slope


@formula("Elu", "Selu")
def lower_elu(site: Site, x: Term) -> Term:
    """Replaces Elu and Selu with `relu(x) + alpha * (exp(min(x, 0)) - 1)`, times Selu's factor."""
    result = _relu(x) + (x.op("Min", 0).op("Exp") - 1) * site.number("alpha")
    return result * site.number("gamma") if site.op == "Selu" else result


@formula("Celu")
def lower_celu(site: Site, x: Term) -> Term:
    """Replaces Celu with `alpha * elu(x / alpha)`."""
    require(site.number("alpha") > 0)
    return (x / site.number("alpha")).op("Elu") * site.number("alpha")


@formula("ThresholdedRelu")
def lower_thresholded_relu(site: Site, x: Term) -> Term:
    """Replaces ThresholdedRelu with a Where."""
    return x.op("Greater", site.number("alpha")).op("Where", x, x.term(0))


@formula("HardSigmoid")
def lower_hard_sigmoid(site: Site, x: Term) -> Term:
    """Replaces HardSigmoid with `clip(alpha * x + beta, 0, 1)`."""
    return (x * site.number("alpha") + site.number("beta")).clip(0, 1)


@formula("HardSwish")
def lower_hard_swish(site: Site, x: Term) -> Term:
    """Replaces HardSwish with `x * hard_sigmoid(x)`."""
    return x * x.op("HardSigmoid", alpha=1 / 6, beta=0.5)


@formula("Sigmoid")
def lower_sigmoid_to_tanh(site: Site, x: Term) -> Term:
    """Replaces Sigmoid with `tanh(x / 2) / 2 + 1 / 2`."""
    return (x * 0.5).op("Tanh") * 0.5 + 0.5


@formula("Sigmoid")
def lower_sigmoid_to_exp(site: Site, x: Term) -> Term:
    """Replaces Sigmoid with `1 / (1 + exp(-x))`."""
    return 1 / ((-x).op("Exp") + 1)


@formula("Tanh")
def lower_tanh(site: Site, x: Term) -> Term:
    """Replaces Tanh with `2 * sigmoid(2 * x) - 1`."""
    return ((x.widened() * 2).op("Sigmoid") * 2 - 1).cast(x.dtype)


@formula("Swish")
def lower_swish(site: Site, x: Term) -> Term:
    """Replaces Swish with `x * sigmoid(alpha * x)`."""
    return x * (x * site.number("alpha")).op("Sigmoid")


@formula("Softsign")
def lower_softsign(site: Site, x: Term) -> Term:
    """Replaces Softsign with `x / (1 + abs(x))`."""
    return x / (abs(x) + 1)


@formula("Softplus")
def lower_softplus(site: Site, x: Term) -> Term:
    """Replaces Softplus with `relu(x) + log(1 + exp(-abs(x)))`, which cannot overflow."""
    wide = x.widened()
    return (_relu(wide) + ((-abs(wide)).op("Exp") + 1).op("Log")).cast(x.dtype)


@formula("Mish")
def lower_mish(site: Site, x: Term) -> Term:
    """Replaces Mish with `x * tanh(softplus(x))`."""
    return x * x.op("Softplus").op("Tanh")


@formula("Mish")
def lower_mish_to_exp(site: Site, x: Term) -> Term:
    """Replaces Mish with `x * n / (n + 2)`, where `n = exp(x) * (exp(x) + 2)`. This needs no Log."""
    wide = x.widened()
    require(wide.dtype != "float16")
    growth = wide.clip(high=_MISH_IS_IDENTITY).op("Exp")
    numerator = growth * (growth + 2)
    return (wide * (numerator / (numerator + 2))).cast(x.dtype)


@formula("Gelu")
def lower_gelu(site: Site, x: Term) -> Term:
    """Replaces Gelu with its definition by Erf, or by Tanh if the node asks for that form."""
    require(site["approximate"] == "tanh" or site.has("Erf"))  # or else the bound would be Erf's, and not Gelu's
    return gelu(x, site["approximate"])


def gelu(x: Term, approximate: str) -> Term:
    if approximate == "tanh":
        factor = sqrt(2 / pi)
        return (x * 0.5) * ((x * polynomial(x * x, (factor, factor * 0.044715))).op("Tanh") + 1)
    return (x * 0.5) * ((x / sqrt(2)).op("Erf") + 1)


@formula("Gelu")
def approximate_gelu(site: Site, x: Term) -> Term:
    """Approximates the exact Gelu with the Tanh of a polynomial."""
    require(site["approximate"] != "tanh")
    site.rewrite.approximate(_GELU_BOUND, "Gelu by the Tanh of a polynomial")
    wide = x.widened()
    return ((wide * 0.5) * (_erf(wide, 1 / sqrt(2)) + 1)).cast(x.dtype)


@formula("Erf")
def approximate_erf(site: Site, x: Term) -> Term:
    """Approximates Erf with the Tanh of a polynomial."""
    site.rewrite.approximate(_ERF_BOUND, "Erf by the Tanh of a polynomial")
    return _erf(x.widened(), 1).cast(x.dtype)


def _erf(x: Term, scale: float) -> Term:
    """Returns about `erf(scale * x)`."""
    require(x.dtype in ("float32", "float64"))  # the last coefficients underflow in float16
    coefficients = [factor * scale ** (2 * power + 1) for power, factor in enumerate(_ERF_ARGUMENT)]
    return (x * polynomial(x * x, coefficients)).op("Tanh")
