"""Lowers the fused ops that ONNX Runtime's optimizer saves into a model, to ops of the model's own opset."""

from math import sqrt

from graphmill.engine.ops import MICROSOFT
from graphmill.engine.rules.lower.activations import gelu
from graphmill.engine.rules.lower.normalizations import root_mean_square
from graphmill.engine.rules.lower.terms import Site, Term, fixed, formula, known, require

_PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    "Clip": ("min", "max"),
    "HardSigmoid": ("alpha", "beta"),
}
"""The activations that a fused op may name, with their parameters in order."""
_SKIP_EPSILON = 1e-12


@formula(f"{MICROSOFT}.FusedConv", f"{MICROSOFT}.FusedGemm")
def lower_fused_activation(site: Site, x: Term, w: Term, bias: Term | None = None, addend: Term | None = None) -> Term:
    """Replaces FusedConv and FusedGemm with the plain op and its activation."""
    attrs = {name: content for name, content in site.node.attrs.items() if not name.startswith("activation")}
    result = x.op(site.op.removeprefix("Fused"), w, *([bias] if bias else []), **attrs)
    result = result + addend if addend else result
    if not (activation := site["activation"]):
        return result
    names = known(_PARAMETERS.get(activation))
    numbers = site["activation_params"] or [known(site[f"activation_{name}"]) for name in names]
    return result.op(activation, **dict(zip(names, map(float, numbers), strict=False)))


@formula(f"{MICROSOFT}.FusedMatMul")
def lower_fused_matmul(site: Site, a: Term, b: Term) -> Term:
    """Replaces FusedMatMul with Transposes, a MatMul and a Mul."""

    def arranged(x: Term, side: str) -> Term:
        perm = [*range(1, x.rank - 1), 0, x.rank - 1] if site[f"transBatch{side}"] else list(range(x.rank))
        return x.transpose(perm[:-2] + perm[-2:][::-1] if site[f"trans{side}"] else perm)

    alpha = float(site.node.attrs.get("alpha", 1))
    require(not (site["transBatchA"] or site["transBatchB"]) or a.rank == b.rank > 2)
    return (arranged(a, "A") * alpha) @ arranged(b, "B")  # in float16 the product alone could overflow


@formula(*(f"{MICROSOFT}.{op}" for op in ("BiasGelu", "FastGelu", "Gelu", "QuickGelu")))
def lower_fused_gelu(site: Site, x: Term, bias: Term | None = None) -> Term:
    """Replaces ONNX Runtime's forms of Gelu with the standard op, or with their definitions."""
    x, form = x + bias if bias else x, "tanh" if site.op == "FastGelu" else "none"
    if site.op == "QuickGelu":
        return x * (x * float(site.node.attrs.get("alpha", 1.702))).op("Sigmoid")
    return x.op("Gelu", approximate=form) if site.rewrite.opset >= 20 else gelu(x, form)


def _normalize(x: Term, scale: Term, bias: Term | None, epsilon: float, axis: int = -1) -> Term:
    is_centered = "Simplified" not in x.site.op
    if is_centered and x.site.rewrite.opset >= 17:
        return x.op("LayerNormalization", scale, *([bias] if bias else []), axis=axis, epsilon=epsilon)
    wide, axes = x.widened(), range(axis % x.rank, x.rank)
    wide = wide - wide.reduce("ReduceMean", axes) if is_centered else wide
    scaled = (wide / root_mean_square(wide, axes, epsilon)).cast(scale.dtype) * scale
    return scaled + bias if bias else scaled


@formula("SimplifiedLayerNormalization")
def lower_simplified_layer_norm(site: Site, x: Term, scale: Term) -> Term:
    """Replaces SimplifiedLayerNormalization with a mean and arithmetic."""
    return _normalize(x, scale, None, site.node.attrs.get("epsilon", 1e-5), site.node.attrs.get("axis", -1))


@formula(f"{MICROSOFT}.SkipLayerNormalization", f"{MICROSOFT}.SkipSimplifiedLayerNormalization")
def lower_skip_layer_norm(site: Site, x: Term, skip: Term, scale: Term, *others: Term | None) -> list[Term | None]:
    """Replaces a normalization with a fused residual connection with an Add and the normalization."""
    shift, bias = [*([None] if "Simplified" in site.op else []), *others, None, None][:2]
    total = x + skip + bias if bias else x + skip
    return [_normalize(total, scale, shift, site.node.attrs.get("epsilon", _SKIP_EPSILON)), None, None, total]


@formula(f"{MICROSOFT}.EmbedLayerNormalization")
def lower_embed_layer_norm(site: Site, ids: Term, *others: Term | None) -> list[Term | None]:
    """Replaces EmbedLayerNormalization with Gathers, Adds and a normalization."""
    segment_ids, words, places, segments, scale, shift, mask, place_ids = (*others, *[None] * 8)[:8]
    total = known(words).take(ids) + known(places).take(place_ids or site.positions(ids.shape[1], "int32"))
    total = total + known(segments).take(segment_ids) if segment_ids else total
    lengths = mask and mask.cast("float32").reduce("ReduceSum", [1], keepdims=False).cast("int32")
    return [_normalize(total, known(scale), shift, site.node.attrs.get("epsilon", _SKIP_EPSILON)), lengths, total]


@formula(f"{MICROSOFT}.Attention")
def lower_fused_attention(
    site: Site, x: Term, weights: Term, bias: Term | None = None, mask: Term | None = None, *others: Term | None
) -> Term:
    """Replaces the self-attention of an encoder, with a mask of its keys or none, with MatMuls and a Softmax."""
    require(not any(others) and not site["unidirectional"] and not site["do_rotary"])
    (batch, length, _), heads, width = x.shape, known(site["num_heads"]), fixed(weights.shape[1]) // 3
    require(all(size == width for size in site["qkv_hidden_sizes"] or ()))
    projected = x @ weights + bias if bias else x @ weights
    query, key, value = (
        projected.slice(2, index * width, (index + 1) * width).reshape([batch, length, heads, width // heads])
        for index in range(3)
    )
    scale = site["scale"] or 1 / sqrt(width // heads)
    scores = (query.transpose([0, 2, 1, 3]) * scale) @ key.transpose([0, 2, 3, 1])
    if mask is not None:
        require(mask.rank == 2 and mask.shape[1] != 1)
        hidden = 1 - mask.cast(x.dtype).clip(0, 1)
        scores += (hidden * site.node.attrs.get("mask_filter_value", -10_000.0)).unsqueeze(1, 2)
    mixed = scores.op("Softmax", axis=3) @ value.transpose([0, 2, 1, 3])
    return mixed.transpose([0, 2, 1, 3]).reshape([batch, length, width])
