"""Lowers Attention and RotaryEmbedding, with no tensor above rank 4."""

from math import inf, sqrt

import numpy as np

from graphmill.engine.formats.onnx.types import DTYPE_NAMES
from graphmill.engine.ir.dtypes import largest_float
from graphmill.engine.rules.lower.indicators import open_hidden_rows
from graphmill.engine.rules.lower.terms import Site, Term, concat, fixed, formula, known, require
from graphmill.engine.shapes.dims import Dim, floor_divide

_HEADS_FIRST = (0, 2, 1, 3)


def _split_heads(x: Term, heads: int | None) -> Term:
    """Returns the axes batch, sequence, head and feature."""
    require(heads)
    return x.reshape([*x.shape[:2], known(heads), floor_divide(x.shape[2], known(heads))])


@formula("Attention")
def lower_attention(
    site: Site,
    query: Term,
    key: Term,
    value: Term,
    mask: Term | None = None,
    past_key: Term | None = None,
    past_value: Term | None = None,
    lengths: Term | None = None,
) -> list[Term]:
    """Replaces Attention with MatMuls and a Softmax."""
    if is_flat := query.rank == 3:
        query = _split_heads(query, site["q_num_heads"]).transpose(_HEADS_FIRST)
        key, value = (_split_heads(x, site["kv_num_heads"]).transpose(_HEADS_FIRST) for x in (key, value))
    if past_key is not None:
        key, value = concat([past_key, key], 2), concat([known(past_value), value], 2)
    scale = site["scale"] or 1 / sqrt(fixed(query.shape[3]))
    scores = (query * scale) @ _for_each_head(key, query).transpose([0, 1, 3, 2])
    capped = (scores / cap).op("Tanh") * cap if (cap := site["softcap"]) > 0 else scores

    size = query.shape[2], key.shape[2]
    past = 0 if past_key is None else past_key.shape[2]
    biases = [_mask_bias(mask, query.dtype, size[1])] if mask is not None else []
    biases += [_hiding(hidden, query.dtype) for hidden in _hidden_places(site, size, past, lengths)]
    bias = sum(biases[1:], biases[0]) if biases else None
    may_hide_row = mask is not None or lengths is not None or _window(site, "left") is not None
    weights = _weights(site, capped, bias, may_hide_row=may_hide_row)

    result = weights.cast(value.dtype) @ _for_each_head(value, query)
    if is_flat:
        batch, heads, length, features = result.shape
        result = result.transpose(_HEADS_FIRST).reshape([batch, length, heads * features])
    stages = (scores, capped, capped if bias is None else capped + bias, weights)
    return [result.cast(query.dtype), key, value, stages[site["qk_matmul_output_mode"]]]


def _for_each_head(shared: Term, query: Term) -> Term:
    """Repeats each key or value head for the query heads that share it."""
    if shared.shape[1] in (1, query.shape[1]):
        return shared
    heads = fixed(query.shape[1])
    return shared.take(np.arange(heads) // (heads // fixed(shared.shape[1])), 1)


def _hiding(hidden: Term, dtype: str) -> Term:
    return hidden.op("Where", hidden.site.constant(-inf, dtype), hidden.site.constant(0, dtype))


def _mask_bias(mask: Term, dtype: str, keys: Dim) -> Term:
    """Returns what a mask adds to the scores. The keys past the end of a short mask are hidden."""
    site = mask.site
    bias = mask.op("Where", site.constant(0, dtype), site.constant(-inf, dtype)) if mask.dtype == "bool" else mask
    missing = keys - mask.shape[-1]
    if missing == 0 or (site.rewrite.opset < 24 and not isinstance(missing, int)):
        return bias.cast(dtype)
    pads = site.sizes([0] * (2 * mask.rank - 1) + [missing])
    return bias.cast(dtype).op("Pad", pads, -inf)


def _window(site: Site, side: str) -> int | None:
    size: int | None = site[f"{side}_window_size"]
    return None if size is None or size < 0 else size


def _hidden_places(site: Site, size: tuple[Dim, Dim], past: Dim, lengths: Term | None) -> list[Term]:
    """Returns masks of the keys that are in the future, outside the window, or padding."""
    ahead, behind = 0 if site["is_causal"] else _window(site, "right"), _window(site, "left")
    if ahead is None and behind is None and lengths is None:
        return []
    queries, keys = (site.positions(dim, "float32") for dim in size)
    hidden, offset = [], site.count(past, "float32")
    if lengths is not None:
        ends = lengths.cast("float32").unsqueeze(1, 2, 3)
        hidden, offset = [(keys + 1).op("Greater", ends)], ends - site.count(size[0], "float32")
    places = queries.unsqueeze(1) + offset
    if ahead is not None:
        hidden.append(keys.op("Greater", places + ahead))
    if behind is not None:
        hidden.append(keys.op("Less", places - behind))
    return hidden


def _weights(site: Site, scores: Term, bias: Term | None, *, may_hide_row: bool) -> Term:
    """Returns the Softmax, with zeros for a query that sees no key.

    As in ONNX Runtime, the lowest finite float in a mask hides a key too.
    """
    seen = None
    if bias is not None and may_hide_row and bias.range.low <= -largest_float(bias.dtype):
        bias, seen = open_hidden_rows(bias, bias.rank - 1, lowest_hides=True)
    precision = DTYPE_NAMES.get(site["softmax_precision"], scores.dtype)
    logits = scores if bias is None else scores + bias
    weights = (
        logits.cast(precision if site.takes(precision) else scores.dtype).op("Softmax", axis=-1).cast(scores.dtype)
    )
    return weights if seen is None or seen.range.low == 1 else weights * seen


@formula("RotaryEmbedding")
def lower_rotary_embedding(site: Site, x: Term, cos: Term, sin: Term, positions: Term | None = None) -> Term:
    """Replaces RotaryEmbedding with Slices, products and a Concat."""
    heads, head_axis = (x, 1) if x.rank == 4 else (_split_heads(x, site["num_heads"]), 2)
    size = fixed(heads.shape[3])
    rotated = site["rotary_embedding_dim"] or size
    half = rotated // 2
    cos, sin = ((table if positions is None else table.take(positions)).unsqueeze(head_axis) for table in (cos, sin))
    if site["interleaved"]:
        first, second = heads.slice(3, 0, rotated, 2), heads.slice(3, 1, rotated, 2)
    else:
        first, second = heads.slice(3, 0, half), heads.slice(3, half, rotated)
    rest = [heads.slice(3, rotated, size)] if rotated < size else []
    result = concat([first * cos - second * sin, first * sin + second * cos, *rest], 3)
    if site["interleaved"]:
        result = result.take([*np.arange(rotated).reshape(2, half).T.ravel(), *range(rotated, size)], 3)
    return result.reshape(x.shape)
