"""Shape functions of the attention and embedding ops that ONNX Runtime adds to ONNX."""

from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import MICROSOFT
from graphmill.engine.shapes.dims import floor_divide, maximum
from graphmill.engine.shapes.facts import UNKNOWN, Fact, dtype_of, fact_of, own_dim, shape_of
from graphmill.engine.shapes.functions import infers


@infers("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def _embedding(node: Node, model: Model) -> list[Fact]:
    ids, words = shape_of(node.inputs[0]), shape_of(node.inputs[2])
    dtype = "float32" if node.op.startswith("Q") else dtype_of(node.inputs[2])
    embedded = Fact(dtype, (*ids, words[1]) if ids and words else None)
    return [embedded, Fact("int32", ids and ids[:1]), embedded]


@infers("Attention", "QAttention", domain=MICROSOFT)
def _projected_attention(node: Node, model: Model) -> list[Fact]:
    """One weight projects the input to queries, keys and values. One cache holds the keys and the values."""
    is_quantized, heads = node.op == "QAttention", node.attrs["num_heads"]
    dtype, past = dtype_of(node.inputs[2 if is_quantized else 0]), node.input(8 if is_quantized else 4)
    data, weight = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if data is None or weight is None:
        return [Fact(dtype), Fact(dtype)]
    batch, length, _ = data
    hidden = node.attrs["qkv_hidden_sizes"][2] if node.attrs.get("qkv_hidden_sizes") else floor_divide(weight[1], 3)
    output, cached = Fact(dtype, (batch, length, hidden)), shape_of(past)
    if node.attrs.get("past_present_share_buffer") or (past is not ABSENT and cached is None):
        return [output, Fact(dtype)]
    total = length + (cached[3] if cached else 0)
    return [output, Fact(dtype, (2, batch, heads, total, floor_divide(hidden, heads)))]


@infers("MultiHeadAttention", domain=MICROSOFT)
def _multi_head_attention(node: Node, model: Model) -> list[Fact]:
    dtype, query, values = dtype_of(node.inputs[0]), shape_of(node.inputs[0]), shape_of(node.input(2))
    if query is None or values is None:  # without values, they are packed into the query or the keys
        return [Fact(dtype)]
    hidden = values[2] if len(values) == 3 else values[1] * values[3]
    caches = [_joined_cache(node, new_port, past_port) for new_port, past_port in ((1, 6), (2, 7))]
    return [Fact(dtype, (*query[:2], hidden)), *caches]


def _joined_cache(node: Node, new_port: int, past_port: int) -> Fact:
    """Returns the fact of the past keys or values with the new ones appended, unless they share one buffer."""
    new, past, heads = shape_of(node.inputs[new_port]), shape_of(node.input(past_port)), node.attrs["num_heads"]
    has_past = node.input(past_port) is not ABSENT
    if new is None or len(new) != 3 or node.input(8) is not ABSENT or (has_past and past is None):
        return UNKNOWN
    total = new[1] + (past[2] if past else 0)
    return Fact(dtype_of(node.inputs[0]), (new[0], heads, total, floor_divide(new[2], heads)))


@infers("GroupQueryAttention", domain=MICROSOFT)
def _group_query_attention(node: Node, model: Model) -> list[Fact]:
    dtype, query = dtype_of(node.inputs[0]), shape_of(node.inputs[0])
    if query is None:
        return [Fact(dtype)]
    batch, length, hidden = query
    if node.input(1) is ABSENT:  # the query also holds the keys and the values
        heads = node.attrs["num_heads"]
        hidden = floor_divide(hidden, heads + 2 * node.attrs["kv_num_heads"]) * heads
    caches = [_grown_cache(node, port) for port in range(1, min(3, len(node.outputs)))]
    return [Fact(dtype, (batch, length, hidden)), *caches]


def _grown_cache(node: Node, port: int) -> Fact:
    """Returns the fact of a cache that grows to the total length, unless the past one has room already."""
    past, total = fact_of(node.input(port + 2)), fact_of(node.input(6)).entries
    if past.shape is None:
        return UNKNOWN
    batch, heads, room, size = past.shape
    if not total or node.attrs.get("sliding_window_cache"):
        return Fact(past.dtype, (batch, heads, own_dim(node.outputs[port], 2), size))
    return Fact(past.dtype, (batch, heads, maximum(room, total[0]), size))
