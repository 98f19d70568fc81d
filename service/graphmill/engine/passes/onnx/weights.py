"""Folds the scaling and shifting that follows a layer into its weights."""

from math import prod

import numpy as np

from graphmill.engine.ir import Array, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.passes import Rewriter, rule
from graphmill.engine.passes.onnx.affine import AFFINE_OPS, Affine, affine_source, chain_from, exact, stored
from graphmill.engine.passes.onnx.matching import is_dequantized, sole_producer
from graphmill.engine.shapes import dtype_of, rank_of, shape_of

MAX_WEIGHT_BYTES = 64 * 2**20
"""Scaling holds a weight in memory twice, so larger ones stay as they are."""


@rule(*AFFINE_OPS, priority=40)
def fold_affine_into_conv(node: Node, rewrite: Rewriter) -> bool | None:
    """A BatchNormalization, or arithmetic with per-channel constants, after a Conv or ConvTranspose joins it."""
    conv = _layer_before(node, "Conv", "ConvTranspose")
    if conv is None or not has_plain_bias(conv) or (found := _per_channel(node, 1)) is None:
        return None
    last, affine = found
    weight = conv.inputs[1]
    if affine.scales:
        shape, groups = weight.const.shape if weight.const else (0, 0), conv.attrs.get("group", 1)
        # A ConvTranspose stores its weight as [groups * inputs, outputs of a group, ...].
        grouped = (1, 1, shape[0], -1) if conv.op == "Conv" else (groups, shape[0] // groups, shape[1], -1)
        weight = scaled(rewrite, weight, affine.scale.reshape(grouped[0], 1, -1, 1), grouped, 2) or ABSENT
    bias = shifted_bias(rewrite, conv, affine)
    if weight is ABSENT or bias is None:
        return None
    rewrite.replace(last, [rewrite.like(conv, conv.inputs[0], weight, bias)])
    return True


@rule(*AFFINE_OPS, priority=40)
def fold_affine_into_gemm(node: Node, rewrite: Rewriter) -> bool | None:
    """A BatchNormalization, or arithmetic with per-column constants, after a Gemm joins it."""
    gemm = _layer_before(node, "Gemm")
    if gemm is None or not has_plain_bias(gemm) or (found := _per_channel(node, 1)) is None:
        return None
    last, affine = found
    weight = gemm.inputs[1]
    if affine.scales:
        axis = 0 if gemm.attrs.get("transB") else 1
        weight = scaled(rewrite, weight, np.expand_dims(affine.scale, 1 - axis), None, axis) or ABSENT
    bias = shifted_bias(rewrite, gemm, affine)
    if weight is ABSENT or bias is None:
        return None
    rewrite.replace(last, [rewrite.like(gemm, gemm.inputs[0], weight, bias, beta=None)])
    return True


@rule(*AFFINE_OPS, priority=40)
def fold_affine_into_matmul(node: Node, rewrite: Rewriter) -> bool | None:
    """Per-column scaling after a MatMul, or after the Add of its bias, moves into the weight."""
    matmul = _layer_before(node, "MatMul")
    if matmul is None or matmul.inputs[1].const is None or rank_of(matmul.inputs[1]) != 2:
        return None
    if node.op == "Add" and node.output.sole_reader is None:
        return None
    found = _per_channel(node, -1)
    if found is None or not found[1].scales:
        return None
    last, affine = found
    weight, bias = scaled(rewrite, matmul.inputs[1], affine.scale, None, 1), stored(affine.shift, dtype_of(node.output))
    if weight is None or bias is None:
        return None
    product = rewrite.like(matmul, matmul.inputs[0], weight)
    rewrite.replace(last, [rewrite.op("Add", product, rewrite.constant(bias)) if affine.shifts else product])
    return True


@rule(*AFFINE_OPS, priority=41)
def fold_affine_into_norm(node: Node, rewrite: Rewriter) -> bool | None:
    """Per-channel arithmetic after a batch, instance or layer normalization joins its scale and bias."""
    norm = _layer_before(node, "BatchNormalization", "InstanceNormalization", "LayerNormalization")
    if norm is None or len(norm.outputs) > 1 or norm.inputs[1].const is None or not has_plain_bias(norm):
        return None
    found = _per_channel(node, -1 if norm.op == "LayerNormalization" else 1)
    if found is None or norm.inputs[1].const.shape != found[1].scale.shape or norm.attrs.get("training_mode"):
        return None
    last, affine = found
    gamma, beta = scaled(rewrite, norm.inputs[1], affine.scale, None, 0), shifted_bias(rewrite, norm, affine)
    if gamma is None or beta is None:
        return None
    rewrite.replace(last, [rewrite.like(norm, norm.inputs[0], gamma, beta, *norm.inputs[3:])])
    return True


def _layer_before(node: Node, *ops: str) -> Node | None:
    for value in node.inputs[:2]:
        if (layer := sole_producer(value, *ops)) is not None and affine_source(node) is value:
            return None if any(map(is_dequantized, layer.inputs)) else layer
    return None


def _per_channel(first: Node, axis: int) -> tuple[Node, Affine] | None:
    """The end of the longest chain from here that varies along this axis only, and what the chain does."""
    shape, found = shape_of(first.output), None
    if shape and isinstance(length := shape[axis], int) and length:
        for node, total in chain_from(first):
            if (vectors := total.along(axis, len(shape), length)) is None:
                break
            found = node, vectors
    return found


def has_plain_bias(layer: Node) -> bool:
    """Whether its third input is absent, or a constant that varies along its last axis only."""
    bias = layer.input(2)
    return bias is ABSENT or (bias.const is not None and prod(bias.const.shape[:-1]) == 1)


def scaled(rewrite: Rewriter, weight: Value, scale: Array, view: tuple[int, ...] | None, axis: int) -> Value | None:
    """A constant times `scale`, which broadcasts against it in the shape `view`. `axis` is that of its outputs."""
    const = weight.const
    if const is None or not 0 < const.nbytes <= MAX_WEIGHT_BYTES or not rewrite.can_afford(const.nbytes, weight):
        return None
    with np.errstate(all="ignore"):
        factor = scale.astype(np.promote_types(const.dtype, "float32"))
        result = stored(const.numpy().reshape(view or const.shape) * factor, const.dtype, axis)
    return None if result is None else rewrite.constant(result.reshape(const.shape))


def shifted_bias(rewrite: Rewriter, layer: Node, affine: Affine) -> Value | None:
    """A layer's third input after `affine`."""
    old = layer.input(2)
    if old is ABSENT and not affine.shifts:
        return ABSENT
    with np.errstate(all="ignore"):
        bias = affine.shift + (0 if old is ABSENT else exact(old).ravel() * layer.attrs.get("beta", 1) * affine.scale)
    result = stored(bias[np.newaxis], dtype_of(old) or dtype_of(layer.inputs[1]), 0)
    return None if result is None else rewrite.constant(result[0])
