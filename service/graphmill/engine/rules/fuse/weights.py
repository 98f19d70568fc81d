"""Folds the scaling and shifting that follows a layer into its weights."""

from math import prod

import numpy as np

from graphmill.engine.ir import Array, Node, Tensor, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.affine import AFFINE_OPS, Affine, affine_source, chain_from, exact, stored
from graphmill.engine.rules.matching import is_dequantized, sole_producer
from graphmill.engine.shapes import dtype_of, rank_of, shape_of

_MAX_WEIGHT_BYTES = 64 * 2**20
"""Changing a weight holds it in memory twice, so larger ones stay as they are."""
_NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")


@rule(*AFFINE_OPS)
def fold_affine_into_conv(node: Node, rewrite: Rewriter) -> bool:
    """A BatchNormalization, or arithmetic with per-channel constants, after a Conv or ConvTranspose joins it."""
    return _fold_chain(node, rewrite, "Conv", "ConvTranspose")


@rule(*AFFINE_OPS)
def fold_affine_into_matmul(node: Node, rewrite: Rewriter) -> bool:
    """A BatchNormalization, or arithmetic with per-column constants, after a MatMul or Gemm joins weight and bias."""
    return _fold_chain(node, rewrite, "Gemm", "MatMul")


@rule(*AFFINE_OPS)
def fold_affine_into_norm(node: Node, rewrite: Rewriter) -> bool:
    """Per-channel arithmetic after a batch, instance or layer normalization joins its scale and bias."""
    return _fold_chain(node, rewrite, *_NORMS)


def _fold_chain(first: Node, rewrite: Rewriter, *ops: str) -> bool:
    layer = sole_producer(first.inputs[0], *ops) or sole_producer(first.inputs[1], *ops)
    if layer is None or affine_source(first) is not layer.output:
        return False
    if layer.op == "MatMul" and first.op == "Add":  # its bias: only what follows that could fold
        reader = first.output.sole_reader
        if reader is None or affine_source(reader) is None:
            return False
    found = None
    for node, total in chain_from(first):
        if (vectors := per_channel(layer, total)) is None:
            break
        found = node, vectors
    if found is None or (result := followed_by(rewrite, layer, found[1])) is None:
        return False
    rewrite.replace(found[0], [result])
    return True


def per_channel(layer: Node, affine: Affine) -> Affine | None:
    """As vectors over the layer's output channels, if it varies along no other axis."""
    shape, axis = shape_of(layer.output), -1 if layer.op in ("MatMul", "LayerNormalization") else 1
    return affine.along(axis, len(shape), length) if shape and isinstance(length := shape[axis], int) else None


def followed_by(rewrite: Rewriter, layer: Node, affine: Affine) -> Value | None:
    """A layer that also does `affine`, which is `per_channel`."""
    if not has_plain_bias(layer) or len(layer.outputs) > 1 or any(map(is_dequantized, layer.inputs)):
        return None
    if layer.attrs.get("training_mode") or (layer.op == "MatMul" and not affine.scales):
        return None
    weight = _scaled_outputs(rewrite, layer, affine.scale) if affine.scales else layer.inputs[1]
    if layer.op in _NORMS and shape_of(layer.inputs[1]) != affine.scale.shape:
        return None
    if weight is None or (bias := shifted_bias(rewrite, layer, affine)) is None:
        return None
    if layer.op != "MatMul":
        return rewrite.like(layer, layer.inputs[0], weight, bias, *layer.inputs[3:], beta=None)
    product = rewrite.like(layer, layer.inputs[0], weight)
    return product if bias is ABSENT else rewrite.op("Add", product, bias)


def _scaled_outputs(rewrite: Rewriter, layer: Node, scale: Array) -> Value | None:
    weight, groups = layer.inputs[1], layer.attrs.get("group", 1)
    if weight.const is None or (layer.op == "MatMul" and rank_of(weight) != 2):
        return None
    if layer.op == "ConvTranspose":  # stored as [groups * inputs, outputs of a group, ...]
        rows, columns = weight.const.shape[:2]
        return scaled(rewrite, weight, scale.reshape(groups, 1, -1, 1), (groups, rows // groups, columns, -1), 2)
    if layer.op in ("MatMul", "Gemm") and not layer.attrs.get("transB"):
        return scaled(rewrite, weight, scale, weight.const.shape, 1)
    return scaled(rewrite, weight, scale[:, np.newaxis], (len(scale), -1), 0)


def has_plain_bias(layer: Node) -> bool:
    """Whether its third input is absent, or a constant that varies along its last axis only."""
    bias = layer.input(2)
    return bias is ABSENT or (bias.const is not None and prod(bias.const.shape[:-1]) == 1)


def readable(rewrite: Rewriter, weight: Value) -> Tensor | None:
    """A weight's tensor, if memory and the size budget allow a changed copy."""
    const = weight.const
    fits = const is not None and 0 < const.nbytes <= _MAX_WEIGHT_BYTES and rewrite.can_afford(const.nbytes, weight)
    return const if fits else None


def scaled(rewrite: Rewriter, weight: Value, scale: Array, view: tuple[int, ...], axis: int) -> Value | None:
    """A constant times `scale`, which broadcasts against it in the shape `view`. `axis` is that of its outputs."""
    if (const := readable(rewrite, weight)) is None:
        return None
    with np.errstate(all="ignore"):
        factor = scale.astype(np.promote_types(const.dtype, "float32"))
        result = stored(const.numpy().reshape(view) * factor, const.dtype, axis)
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
