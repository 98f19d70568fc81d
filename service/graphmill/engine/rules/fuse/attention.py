"""Fuses scaled dot-product attention into the Attention op of opset 23.

No rule makes ONNX Runtime's own ops. In 1.32, MultiHeadAttention and GroupQueryAttention are no faster than
Attention, nor is SkipSimplifiedLayerNormalization than its parts. GroupQueryAttention also refuses a batch that adds
several tokens to a cache, and gives NaN for a wholly masked row.
"""

from math import inf

import numpy as np

from graphmill.engine.analysis.ranges import Ranges
from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rewrite.patterns import Pattern, Scalar, Var, op, scalar_of, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.scalars import maybe_scaled
from graphmill.engine.rules.simplify.transposes import transposed
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.facts import Shape, rank_of, shape_of

_VIEWS = sorted_ops_with(Trait.VIEW)
_LOWEST = np.finfo("float32").min
HEADS_FIRST = [0, 2, 1, 3]
_PLAIN_ATTRIBUTES = {"is_causal", "scale", "softcap", "softmax_precision"}
"""The attributes whose meaning does not depend on how many of the keys are past ones."""

query, keys, values, past_keys, past_values, axis = variables("query keys values past_keys past_values axis")
mask = Var("mask", optional=True)
_scores = maybe_scaled(op.MatMul(maybe_scaled(query), maybe_scaled(keys)).named("scores"))
_fill = Scalar("fill", lambda number: number < -1e37)
"""No score changes a number as low as this, so adding it has the same effect as putting it in the score's place."""
_filled = _scores | op.Where(Var("hidden"), _fill, _scores) | op.Where(Var("shown"), _scores, _fill)
_weights = op.Softmax(_filled | _filled + mask, axis=axis).named("weights")
_nan_to_zero = op.Where(op.IsNaN(_weights), 0, _weights)
"""PyTorch sets the rows that are wholly masked to 0 in this way. Attention does that by itself."""


def _repeated(heads: Pattern) -> Pattern:
    return op.Reshape(op.Expand(op(*_VIEWS)(heads, ...), ...), ...).shared()


def split_into_heads(flat: Pattern) -> Pattern:
    """Matches the nodes that give `[batch, heads, sequence, features]`. Check their shapes with `holds_heads_of`."""
    several = op.Transpose(op.Reshape(flat, ...), perm=HEADS_FIRST)
    return several.shared() | op.Unsqueeze(flat, axes=[1]).shared()


_by_heads = op.Attention(*map(split_into_heads, (query, keys, values)), ...).node("attention")
_all_keys = op.Concat(past_keys, keys, axis=2).shared()
_all_values = op.Concat(past_values, values, axis=2).shared()


@rule(op.MatMul(_weights | _nan_to_zero, values), min_opset=23, dtypes=("float32",))
def fuse_attention(
    rewrite: Rewriter,
    node: Node,
    query: Value,
    keys: Value,
    values: Value,
    scores: Value,
    weights: Value,
    axis: int,
    mask: Value = ABSENT,
    factor: float = 1.0,
    fill: float = 0.0,
    hidden: Value | None = None,
    shown: Value | None = None,
) -> Value | None:
    """Replaces `softmax(q @ k.T * scale + mask) @ v` with Attention."""
    rank, shapes = axis + 1, [shape_of(value) or () for value in (query, keys, values, scores)]
    if rank not in (3, 4) or not _are_aligned(shapes, rank):
        return None
    # The last MatMul shows that a mask did not widen the scores, if there are as many keys as values.
    compared = rank - (shapes[1][-1] == shapes[2][-2])
    if (shape_of(weights) or ())[:compared] != shapes[3][:compared]:
        return None
    if condition := hidden or shown:
        terms = [rewrite.constant(number, "float32") for number in ((fill, 0) if hidden else (0, fill))]
        term = rewrite.op("Where", condition, *terms)
        mask = term if mask is ABSENT else rewrite.op("Add", term, mask)
    if not 0 < factor < 1e6 or (rank == 3 and (rank_of(mask) or 0) > 2):
        return None
    keys = transposed(rewrite, keys, [*range(rank - 2), rank - 1, rank - 2])
    fitted = mask if mask is ABSENT else _fitted_mask(rewrite, mask, query, values, node.inputs[0] is not weights)
    heads = {"q_num_heads": 1, "kv_num_heads": 1} if rank == 3 else {}
    return None if fitted is None else rewrite.op("Attention", query, keys, values, fitted, scale=factor, **heads)


@rule(op.Attention(query, _repeated(keys), _repeated(values), mask), min_opset=23)
def fuse_attention_groups(rewrite: Rewriter, node: Node, query: Value, keys: Value, values: Value) -> Value | None:
    """Removes the nodes that repeat the key and value heads, since Attention shares them among queries by itself."""
    if len(node.outputs) > 1 or "kv_num_heads" in node.attrs or not all(map(_repeats_heads, node.inputs[1:3])):
        return None
    return rewrite.like(node, query, keys, values, node.input(3)) if _heads(keys) == _heads(values) else None


@rule(op.Attention(query, _all_keys, _all_values, mask, is_causal=0), min_opset=23)
def fuse_attention_cache(
    rewrite: Rewriter, node: Node, query: Value, keys: Value, values: Value, past_keys: Value, past_values: Value
) -> Value | None:
    """Removes the Concats that join the past keys and values to the new ones, since Attention does that by itself."""
    present = node.inputs[1:3]
    if len(node.outputs) > 1 or rank_of(query) != 4 or node.attrs.keys() - _PLAIN_ATTRIBUTES:
        return None
    lengths = [(shape_of(value) or ())[2:3] for value in (keys, values)]
    if not lengths[0] or lengths[0] != lengths[1] or not at_least(lengths[0][0], 1, usually=True):
        return None
    if not all(_is_only_returned(value, node) for value in present):
        return None
    inputs = (query, keys, values, node.input(3), past_keys, past_values)
    return _take_over_outputs(rewrite, rewrite.node("Attention", inputs, dict(node.attrs), outputs=3), present)


@rule(op.Reshape(op.Transpose(_by_heads.shared().named("mixed"), perm=HEADS_FIRST), ...), min_opset=23)
def fuse_attention_heads(
    rewrite: Rewriter, node: Node, attention: Node, mixed: Value, query: Value, keys: Value, values: Value
) -> Value | None:
    """Removes the nodes that split the operands of an Attention into heads and join the heads of its result."""
    if mixed is not attention.outputs[0] or mixed.sole_reader is None:
        return None
    if not all(map(holds_heads_of, attention.inputs, (query, keys, values))):
        return None
    is_joined, target = holds_heads_of(mixed, node.output), node.inputs[1].array()
    if not is_joined and (target is None or 0 in target[2:]):
        return None  # a 0 there would copy another dim than before
    query_heads, key_heads = map(_heads, attention.inputs[:2])
    heads = {"q_num_heads": query_heads, "kv_num_heads": key_heads}
    fused = rewrite.for_opset(
        attention, query, keys, values, *attention.inputs[3:], outputs=len(attention.outputs), **heads
    )
    result = _take_over_outputs(rewrite, fused, attention.outputs[1:])
    return result if is_joined else rewrite.like(node, result, node.inputs[1])


def _is_only_returned(present: Value, attention: Node) -> bool:
    """Tells whether only the Attention and the graph's outputs read a value.

    Another reader may compute the mask, which would close a cycle.
    """
    graph = None if present.producer is None else present.producer.graph
    if graph is None or graph is not attention.graph:
        return False
    return sum(reader is not graph.sink for reader, _ in present.uses) == 1


def _take_over_outputs(rewrite: Rewriter, attention: Node, present: list[Value]) -> Value:
    """Puts the later outputs of a new Attention in the place of these values, and returns its first output."""
    for old, new in zip(present, attention.outputs[1:], strict=True):
        rewrite.replace_value(old, new)
    return attention.outputs[0]


def _are_aligned(shapes: list[Shape], rank: int) -> bool:
    """Tells whether no operand is broadcast, which Attention cannot do, or empty, which ONNX Runtime refuses."""
    same_batch = all(len(shape) == rank and shape[:-2] == shapes[0][:-2] for shape in shapes)
    return same_batch and all(at_least(dim, 1, usually=True) for shape in shapes for dim in shape)


def _fitted_mask(rewrite: Rewriter, mask: Value, query: Value, values: Value, guarded: bool) -> Value | None:
    """Makes a mask with which Attention gives the same result, or returns None if there is none.

    ONNX Runtime gives zeros for a row that is all -inf or all the lowest float, where Softmax gives NaN or 1/n.
    """
    found = rewrite.notes.setdefault("mask ranges", Ranges(masks=True))[mask]
    low = -inf if found.may_be_nan else found.low
    size, shape = tuple((shape_of(value) or ())[-2] for value in (query, values)), shape_of(mask) or ()
    needs_nan = low == -inf and not guarded
    if needs_nan and (not shape or shape[-3:-2] not in ((), (1,))):
        return None  # with a mask for each head, the nodes below would cost more than the fusion saves
    if low <= _LOWEST:
        above = rewrite.constant(np.nextafter(_LOWEST, np.float32(0)))
        if low == _LOWEST:
            mask = rewrite.op("Max", mask, above)
        elif not _is_all_or_nothing(mask):
            mask = rewrite.op("Where", rewrite.op("Equal", mask, rewrite.constant(_LOWEST)), above, mask)
    if needs_nan:
        top = rewrite.op("ReduceMax", mask, rewrite.ints([-1]))
        mask = rewrite.op("Add", mask, rewrite.op("Sub", top, top))  # NaN in the rows that are all -inf, and else 0
    if len(shape) in (2, 4) and shape[-2:] == size:
        return mask
    lengths = [rewrite.op("Shape", value, start=-2, end=-1) for value in (query, values)]
    return rewrite.op("Expand", mask, rewrite.op("Concat", rewrite.ints([1, 1]), *lengths, axis=0))


def _is_all_or_nothing(mask: Value) -> bool:
    choice = mask.produced_by("Where")
    return choice is not None and {scalar_of(value) for value in choice.inputs[1:]} == {0, -inf}


def _shapes_back(value: Value, count: int) -> list[Shape]:
    """Returns the shapes of a value, of its producer's first input, and so on."""
    shapes = []
    for _ in range(count):
        shapes.append(shape_of(value) or ())
        value = ABSENT if value.producer is None else value.producer.input(0)
    return shapes


def _repeats_heads(value: Value) -> bool:
    merged, many, wide, few = _shapes_back(value, 4)
    if len(few) != 4 or len(many) != 5 or wide != (*few[:2], 1, *few[2:]) or many[:2] + many[3:] != few:
        return False
    return merged == (few[0], few[1] * many[2], *few[2:])


def holds_heads_of(heads: Value, flat: Value) -> bool:
    """Tells whether `flat` has the shape of `heads` with the features of all heads on its last axis."""
    dims = shape_of(heads) or ()
    return len(dims) == 4 and isinstance(dims[1], int) and shape_of(flat) == (dims[0], dims[2], dims[1] * dims[3])


def _heads(value: Value) -> int:
    count = (shape_of(value) or (0, 0))[1]
    return count if isinstance(count, int) else 0
