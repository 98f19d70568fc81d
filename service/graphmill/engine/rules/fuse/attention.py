"""Scaled dot-product attention, as the Attention op of opset 23."""

from math import inf

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import both_ways, next_op, scalar_of, scalar_step, sole_producer
from graphmill.engine.rules.simplify.transposes import transposed
from graphmill.engine.rules.simplify.views import VIEWS
from graphmill.engine.shapes import Shape, dtype_of, rank_of, shape_of
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.operands import axis_of, permutation

_LOWEST = np.finfo("float32").min
_HEADS_FIRST = [0, 2, 1, 3]
_MAX_DEPTH, _MAX_MASK_BYTES = 12, 2**24


@rule("Softmax", min_opset=23)
def fuse_attention(node: Node, rewrite: Rewriter) -> bool | None:
    """`softmax(q @ k.T * scale + mask) @ v` is an Attention."""
    rank = rank_of(node.output)
    if rank not in (3, 4) or dtype_of(node.output) != "float32" or axis_of(node, rank, -1) != rank - 1:
        return None
    weights = _past_nan_guard(node.output)
    mixing, scoring = next_op(weights, "MatMul"), _scores(node.inputs[0])
    if mixing is None or mixing.inputs[0] is not weights or scoring is None:
        return None
    product, scale, mask = scoring
    (query, first), (flipped, second), values = *map(_unscaled, product.inputs), mixing.inputs[1]
    scale *= first * second
    shapes = [shape_of(value) or () for value in (query, flipped, values, node.output)]
    if not 0 < scale < 1e6 or not _are_aligned(shapes, rank) or (rank == 3 and (rank_of(mask) or 0) > 2):
        return None
    keys = transposed(rewrite, flipped, [*range(rank - 2), rank - 1, rank - 2])
    if (
        mask is not ABSENT
        and (mask := _fitted_mask(rewrite, mask, query, values, weights is not node.output)) is ABSENT
    ):
        return None
    heads = {"q_num_heads": 1, "kv_num_heads": 1} if rank == 3 else {}
    rewrite.replace(mixing, [rewrite.op("Attention", query, keys, values, mask, scale=float(scale), **heads)])
    return True


@rule("Attention", min_opset=23)
def fuse_attention_groups(node: Node, rewrite: Rewriter) -> Value | None:
    """An Attention shares key and value heads among its queries by itself, so they need not be repeated."""
    if not _has_no_cache(node):
        return None
    keys, values = map(_unrepeated, node.inputs[1:3])
    if keys is node.inputs[1] or _heads(keys) != _heads(values) or "kv_num_heads" in node.attrs:
        return None
    return rewrite.like(node, node.inputs[0], keys, values, node.input(3))


@rule("Reshape", min_opset=23)
def fuse_attention_heads(node: Node, rewrite: Rewriter) -> Value | None:
    """An Attention splits its operands into heads, and joins those of its result, by itself."""
    flip = sole_producer(node.inputs[0], "Transpose")
    attention = None if flip is None else sole_producer(flip.inputs[0], "Attention")
    if flip is None or attention is None or permutation(flip) != _HEADS_FIRST or not _has_no_cache(attention):
        return None
    query, keys, _ = operands = attention.inputs[:3]
    flat = [_before_heads(value) for value in operands]
    if ABSENT in flat or not _joins_heads(flip.output, node.output):
        return None
    return rewrite.like(attention, *flat, attention.input(3), q_num_heads=_heads(query), kv_num_heads=_heads(keys))


def _has_no_cache(attention: Node) -> bool:
    return len(attention.outputs) == 1 and all(value is ABSENT for value in attention.inputs[4:])


def _past_nan_guard(weights: Value) -> Value:
    """PyTorch zeroes the rows that are wholly masked by `Where(IsNaN(p), 0, p)`, which Attention does itself."""
    readers = {reader.op: reader for reader in weights.readers if reader.domain == "" and reader.graph is weights.graph}
    if len(weights.uses) != 2 or readers.keys() != {"IsNaN", "Where"}:
        return weights
    test, choice = readers["IsNaN"].output, readers["Where"]
    guards = test.sole_reader is choice and scalar_of(choice.inputs[1]) == 0 and choice.inputs[2] is weights
    return choice.output if guards and rank_of(choice.output) == rank_of(weights) else weights


def _scores(value: Value) -> tuple[Node, float, Value] | None:
    """The product of queries and keys, its factor, and the mask that is added."""
    for scores, mask in [(value, ABSENT), *both_ways(sole_producer(value, "Add"))]:
        source, scale = _unscaled(scores)
        if (product := sole_producer(source, "MatMul")) is not None and shape_of(source) == shape_of(value):
            return product, scale, mask
    return None


def _unscaled(value: Value) -> tuple[Value, float]:
    step = scalar_step(sole_producer(value, "Mul", "Div"))
    return (value, 1.0) if step is None or rank_of(step[0]) != rank_of(value) else step[:2]


def _are_aligned(shapes: list[Shape], rank: int) -> bool:
    """Attention does not broadcast, and ONNX Runtime refuses it empty operands."""
    same_batch = all(len(shape) == rank and shape[:-2] == shapes[0][:-2] for shape in shapes)
    return same_batch and all(at_least(dim, 1, usually=True) for shape in shapes for dim in shape)


def _fitted_mask(rewrite: Rewriter, mask: Value, query: Value, values: Value, guarded: bool) -> Value:
    """ONNX Runtime gives zeros for a row that is all -inf or all the lowest float, where Softmax gives NaN or 1/n."""
    low = _bounds(mask, _MAX_DEPTH)[0]
    if low == -inf and not guarded:
        return ABSENT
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
    """Of a mask's elements. Integers that a mask is cast from are taken to be 0 or 1."""
    if value.const is not None and 0 < value.const.nbytes <= _MAX_MASK_BYTES and value.const.dtype == "float32":
        array = value.const.numpy()
        return (-inf, inf) if np.isnan(array).any() else (float(array.min()), float(array.max()))
    node = value.producer
    if node is None or node.domain != "" or not depth:
        return -inf, inf
    if node.op == "Cast" and dtype_of(node.inputs[0]) not in (*FLOATS, None):
        return 0, 1
    if node.op in (*VIEWS, "Expand", "Gather", "Slice", "Tile", "Transpose"):
        return _bounds(node.inputs[0], depth - 1)
    if node.op not in ("Add", "Sub", "Mul", "Where"):
        return -inf, inf
    left, right = (np.array(_bounds(operand, depth - 2 if depth > 1 else 0), "float32") for operand in node.inputs[-2:])
    with np.errstate(all="ignore"):
        combine = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}.get(node.op)
        corners = np.concatenate([left, right]) if combine is None else combine(left[:, np.newaxis], right)
    return (-inf, inf) if np.isnan(corners).any() else (float(corners.min()), float(corners.max()))


def _unrepeated(value: Value) -> Value:
    """The heads that grouped-query attention repeats by Unsqueeze, Expand and Reshape."""
    merging = value.produced_by("Reshape")
    expand = None if merging is None else merging.inputs[0].produced_by("Expand")
    widening = None if expand is None else expand.inputs[0].produced_by(*VIEWS)
    if expand is None or widening is None:
        return value
    few, wide, many, merged = (shape_of(v) or () for v in (widening.inputs[0], widening.output, expand.output, value))
    if len(few) != 4 or len(many) != 5 or wide != (*few[:2], 1, *few[2:]) or many[:2] + many[3:] != few:
        return value
    return widening.inputs[0] if merged == (few[0], few[1] * many[2], *few[2:]) else value


def _before_heads(value: Value) -> Value:
    """The [batch, length, heads * size] tensor that was split into heads, or `ABSENT`."""
    flip = value.produced_by("Transpose")
    split = None if flip is None or permutation(flip) != _HEADS_FIRST else flip.inputs[0].produced_by("Reshape")
    return split.inputs[0] if split is not None and _joins_heads(split.output, split.inputs[0]) else ABSENT


def _joins_heads(split: Value, joined: Value) -> bool:
    shape = shape_of(split) or ()
    return len(shape) == 4 and isinstance(shape[2], int) and shape_of(joined) == (*shape[:2], shape[2] * shape[3])


def _heads(value: Value) -> int:
    count = (shape_of(value) or (0, 0))[1]
    return count if isinstance(count, int) else 0
