"""Lowers the linear ops of `ai.onnx.ml`. They all give float32."""

import numpy as np

from graphmill.engine.ops import ML
from graphmill.engine.rules.lower.terms import Site, Term, fixed, formula, known, require


@formula(f"{ML}.Scaler")
def lower_scaler(site: Site, x: Term) -> Term:
    """Replaces Scaler with a Sub and a Mul."""
    require(x.rank in (1, 2))
    wide = x if x.dtype == "float64" else x.cast("float32")
    offset, scale = (wide.term(known(site[name])) for name in ("offset", "scale"))
    return ((wide - offset) * scale).cast("float32")


@formula(f"{ML}.Normalizer")
def lower_normalizer(site: Site, x: Term) -> Term:
    """Replaces Normalizer with LpNormalization. Runtimes disagree on the norm `MAX` of negative numbers."""
    require(site["norm"] in ("L1", "L2") and x.rank in (1, 2) and x.dtype != "float64")
    return x.cast("float32").op("LpNormalization", axis=x.rank - 1, p=int(site["norm"][1]))


def _scores(site: Site, x: Term, count: int) -> Term:
    coefficients, intercepts = np.array(known(site["coefficients"])), site["intercepts"]
    require(x.rank == 2 and coefficients.size == count * fixed(x.shape[1]))
    product = x.cast("float32") @ coefficients.reshape(count, -1).T
    return product + intercepts if intercepts else product


@formula(f"{ML}.LinearRegressor")
def lower_linear_regressor(site: Site, x: Term) -> Term:
    """Replaces LinearRegressor with a MatMul and an Add."""
    require(site["post_transform"] == "NONE")
    return _scores(site, x, site["targets"])


@formula(f"{ML}.LinearClassifier")
def lower_linear_classifier(site: Site, x: Term) -> list[Term]:
    """Replaces a LinearClassifier that has coefficients for each class with a MatMul and an ArgMax."""
    labels, transform = known(site["classlabels_ints"]), site["post_transform"]
    require(len(labels) > 1 and transform in ("NONE", "LOGISTIC", "SOFTMAX"))
    scores = _scores(site, x, len(labels))
    best = scores.op("ArgMax", axis=1, keepdims=0)
    label = best if list(labels) == list(range(len(labels))) else site.constant(labels, "int64").take(best)
    if transform == "NONE":
        return [label, scores]
    return [label, scores.op("Sigmoid") if transform == "LOGISTIC" else scores.op("Softmax", axis=1)]
