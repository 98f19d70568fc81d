"""Fuses scaled dot-product attention into the Attention op of opset 23."""

from math import inf

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rewrite.patterns import Pattern, Var, op, scalar_of, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.scalars import maybe_scaled
from graphmill.engine.rules.simplify.transposes import transposed
from graphmill.engine.shapes import Shape, dtype_of, rank_of, shape_of
from graphmill.engine.shapes.dims import at_least

_VIEWS = sorted_ops_with(Trait.VIEW)
_LOWEST = np.finfo("float32").min
_HEADS_FIRST = [0, 2, 1, 3]
_MAX_DEPTH, _MAX_MASK_BYTES = 12, 2**24

query, keys, values, axis = variables("query keys values axis")
mask = Var("mask", optional=True)
_scores = maybe_scaled(op.MatMul(maybe_scaled(query), maybe_scaled(keys)).named("scores"))
_weights = op.Softmax(_scores | _scores + mask, axis=axis).named("weights")
_nan_to_zero = op.Where(op.IsNaN(_weights), 0, _weights)
"""PyTorch sets the rows that are wholly masked to 0 in this way. Attention does that by itself."""


def _repeated(heads: Pattern) -> Pattern:
    return op.Reshape(op.Expand(op(*_VIEWS)(heads, ...), ...), ...).shared()


def _split_into_heads(flat: Pattern) -> Pattern:
    return op.Transpose(op.Reshape(flat, ...), perm=_HEADS_FIRST).shared()


_by_heads = op.Attention(*map(_split_into_heads, (query, keys, values)), mask).node("attention")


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
) -> Value | None:
    """Replaces `softmax(q @ k.T * scale + mask) @ v` with Attention."""
    rank, shapes = axis + 1, [shape_of(value) or () for value in (query, keys, values, weights)]
    if rank not in (3, 4) or not _are_aligned(shapes, rank) or shape_of(scores) != shape_of(weights):
        return None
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


@rule(op.Reshape(op.Transpose(_by_heads, perm=_HEADS_FIRST), ...), min_opset=23)
def fuse_attention_heads(
    rewrite: Rewriter, node: Node, attention: Node, query: Value, keys: Value, values: Value, mask: Value
) -> Value | None:
    """Removes the nodes that split the operands of an Attention into heads and join the heads of its result."""
    pairs = [_shapes_back(value, 3)[1:] for value in attention.inputs[:3]] + [_shapes_back(node.output, 2)[::-1]]
    if len(attention.outputs) > 1 or not all(_joins_heads(split, joined) for split, joined in pairs):
        return None
    query_heads, key_heads = map(_heads, attention.inputs[:2])
    return rewrite.like(attention, query, keys, values, mask, q_num_heads=query_heads, kv_num_heads=key_heads)


def _are_aligned(shapes: list[Shape], rank: int) -> bool:
    """Tells whether no operand is broadcast, which Attention cannot do, or empty, which ONNX Runtime refuses."""
    same_batch = all(len(shape) == rank and shape[:-2] == shapes[0][:-2] for shape in shapes)
    return same_batch and all(at_least(dim, 1, usually=True) for shape in shapes for dim in shape)


def _fitted_mask(rewrite: Rewriter, mask: Value, query: Value, values: Value, guarded: bool) -> Value | None:
    """Makes a mask with which Attention gives the same result, or returns None if there is none.

    ONNX Runtime gives zeros for a row that is all -inf or all the lowest float, where Softmax gives NaN or 1/n.
    """
    low = _bounds(mask, _MAX_DEPTH)[0]
    if low == -inf and not guarded:
        return None
    size, shape = tuple((shape_of(value) or ())[-2] for value in (query, values)), shape_of(mask) or ()
    if low <= _LOWEST:
        above = rewrite.constant(np.nextafter(_LOWEST, np.float32(0)))
        if low == _LOWEST:
            mask = rewrite.op("Max", mask, above)
        elif not _is_all_or_nothing(mask):
            mask = rewrite.op("Where", rewrite.op("Equal", mask, rewrite.constant(_LOWEST)), above, mask)
    if len(shape) in (2, 4) and shape[-2:] == size:
        return mask
    lengths = [rewrite.op("Shape", value, start=-2, end=-1) for value in (query, values)]
    return rewrite.op("Expand", mask, rewrite.op("Concat", rewrite.ints([1, 1]), *lengths, axis=0))


def _is_all_or_nothing(mask: Value) -> bool:
    choice = mask.produced_by("Where")
    return choice is not None and {scalar_of(value) for value in choice.inputs[1:]} == {0, -inf}


def _bounds(value: Value, depth: int) -> tuple[float, float]:
    """Returns bounds on a mask's elements. Integers that a mask is cast from are taken to be 0 or 1."""
    if value.const is not None and 0 < value.const.nbytes <= _MAX_MASK_BYTES and value.const.dtype == "float32":
        array = value.const.numpy()
        return (-inf, inf) if np.isnan(array).any() else (float(array.min()), float(array.max()))
    node = value.producer
    if node is None or node.domain != "" or not depth:
        return -inf, inf
    if node.op == "Cast" and dtype_of(node.inputs[0]) not in (*FLOATS, None):
        return 0, 1
    if node.op in (*_VIEWS, "Expand", "Gather", "Slice", "Tile", "Transpose"):
        return _bounds(node.inputs[0], depth - 1)
    if node.op not in ("Add", "Sub", "Mul", "Where"):
        return -inf, inf
    left, right = (np.array(_bounds(operand, depth - 2 if depth > 1 else 0), "float32") for operand in node.inputs[-2:])
    with np.errstate(all="ignore"):
        combine = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}.get(node.op)
        corners = np.concatenate([left, right]) if combine is None else combine(left[:, np.newaxis], right)
    return (-inf, inf) if np.isnan(corners).any() else (float(corners.min()), float(corners.max()))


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


def _joins_heads(split: Shape, joined: Shape) -> bool:
    return len(split) == 4 and isinstance(split[2], int) and joined == (*split[:2], split[2] * split[3])


def _heads(value: Value) -> int:
    count = (shape_of(value) or (0, 0))[1]
    return count if isinstance(count, int) else 0
