"""Lowers normalizations. Each subtracts the mean before it squares.

16-bit floats are computed in float32. For a target without it, float16 is scaled down before it is squared.
"""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from graphmill.engine.ir.dtypes import smallest_float
from graphmill.engine.rules.lower.indicators import saturate
from graphmill.engine.rules.lower.terms import Site, Term, fixed, formula, known, require
from graphmill.engine.shapes import dtype_of
from graphmill.engine.shapes.dims import product
from graphmill.engine.shapes.operands import normalize_axes

_VARIANCE_EPSILON = 1e-9


def root_mean_square(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    small, size = x.scaled_down(axes, sqrt(epsilon))
    mean_square = (small * small).reduce("ReduceMean", axes)
    if size is None or not epsilon:
        root = (mean_square + epsilon if epsilon else mean_square).op("Sqrt")
        return root if size is None else root * size
    floor = sqrt(epsilon) / size
    return (mean_square + floor * floor).op("Sqrt") * size


def _last_axes(site: Site, x: Term) -> range:
    axis = site["axis"]
    return range(axis, 0 if axis < 0 else x.rank)


def _by_channel(vector: Term, rank: int) -> Term:
    return vector.unsqueeze(*range(1, rank - 1))


@formula("LayerNormalization")
def lower_layer_norm(site: Site, x: Term, scale: Term, bias: Term | None = None) -> list[Term]:
    """Replaces LayerNormalization with means and arithmetic."""
    wide, axes = x.widened(), _last_axes(site, x)
    mean = wide.reduce("ReduceMean", axes)
    centered = wide - mean
    deviation = root_mean_square(centered, axes, site["epsilon"])
    scaled = (centered / deviation).cast(x.dtype) * scale
    statistics = zip((mean, 1 / deviation), site.node.outputs[1:], strict=False)
    return [
        scaled if bias is None else scaled + bias,
        *(new.cast(dtype_of(old) or "float32") for new, old in statistics),
    ]


@formula("RMSNormalization")
def lower_rms_norm(site: Site, x: Term, scale: Term) -> Term:
    """Replaces RMSNormalization with a mean and arithmetic."""
    wide = x.widened()
    return (wide / root_mean_square(wide, _last_axes(site, x), site["epsilon"])).cast(scale.dtype) * scale


@formula("InstanceNormalization")
def lower_instance_norm(site: Site, x: Term, scale: Term, bias: Term) -> Term:
    """Replaces InstanceNormalization with means and arithmetic."""
    require(x.rank > 2)
    wide, axes = x.widened(), range(2, x.rank)
    centered = wide - wide.reduce("ReduceMean", axes)
    gain, deviation = _by_channel(scale.widened(), x.rank), root_mean_square(centered, axes, site["epsilon"])
    scaled = centered / deviation * gain if wide.is_half else centered * (gain / deviation)
    return scaled.cast(x.dtype) + _by_channel(bias, x.rank)


@formula("GroupNormalization", any_rank=True)
def lower_group_norm(site: Site, x: Term, scale: Term, bias: Term) -> Term:
    """Replaces GroupNormalization with an InstanceNormalization of the groups, then scales and shifts each channel."""
    groups, epsilon = site["num_groups"], site["epsilon"]
    grouped = x.reshape([x.shape[0], groups, fixed(x.shape[1]) // groups * product(x.shape[2:])])
    if site.rewrite.opset < 21:  # scale and bias are by group
        require(scale.shape == (groups,))
        return grouped.op("InstanceNormalization", scale, bias, epsilon=epsilon).reshape(x.shape)
    normalized = grouped.op("InstanceNormalization", np.ones(groups), np.zeros(groups), epsilon=epsilon)
    return normalized.reshape(x.shape) * _by_channel(scale, x.rank) + _by_channel(bias, x.rank)


@formula("BatchNormalization")
def lower_batch_norm(site: Site, x: Term, *parameters: Term) -> Term:
    """Replaces a BatchNormalization for inference with a Mul and an Add."""
    require(not site["training_mode"] and site["spatial"] != 0 and not any(v.name for v in site.node.outputs[1:]))
    wide = x.widened()
    scale, bias, mean, variance = (parameter.cast(wide.dtype) for parameter in parameters)
    factor = scale / (variance + site["epsilon"]).op("Sqrt")
    if wide.is_half:  # the product with a large mean could overflow
        return (wide - _by_channel(mean, x.rank)) * _by_channel(factor, x.rank) + _by_channel(bias, x.rank)
    return (wide * _by_channel(factor, x.rank) + _by_channel(bias - mean * factor, x.rank)).cast(x.dtype)


@formula("LpNormalization")
def lower_lp_norm(site: Site, x: Term) -> Term:
    """Replaces LpNormalization with a division by the norm. A vector of zeros stays as it is."""
    wide = x.widened().scaled_down([site["axis"]])[0]
    norm = wide.reduce(f"ReduceL{site['p']}", [site["axis"]])
    return (wide / (norm + (1 - saturate(norm, 0)))).cast(x.dtype)


@formula("MeanVarianceNormalization")
def lower_mean_variance_norm(site: Site, x: Term) -> Term:
    """Replaces MeanVarianceNormalization with means and arithmetic."""
    wide, axes = x.widened(), known(normalize_axes(site["axes"] or range(x.rank), x.rank))
    epsilon = _VARIANCE_EPSILON if site["epsilon"] is None else site["epsilon"]
    centered = wide - wide.reduce("ReduceMean", axes)
    least = smallest_float("float16" if wide.is_half else wide.dtype)
    return (centered / (root_mean_square(centered, axes, 0) + (epsilon and max(epsilon, least)))).cast(x.dtype)
