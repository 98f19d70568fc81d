"""Folds the scaling and shifting that follows a layer into its weights."""

from math import prod

import numpy as np

from graphmill.engine.ir import Array, Node, Tensor, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.guards import reads_dequantized
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.activations import is_hard_sigmoid_factor
from graphmill.engine.rules.fuse.affine import AFFINE_OPS, Affine, affine_after, affine_source, as_float64, chain_from
from graphmill.engine.rules.operand_checks import is_shared_weight
from graphmill.engine.shapes import dtype_of, rank_of, shape_of

_MAX_WEIGHT_BYTES = 64 * 2**20
"""Changing a weight holds it in memory twice, so larger ones stay as they are."""
_NORMS = ("BatchNormalization", "InstanceNormalization", "LayerNormalization")


@rule(*AFFINE_OPS, when=affine_after("Conv", "ConvTranspose"))
def fold_affine_into_conv(node: Node, rewrite: Rewriter) -> bool:
    """Folds a BatchNormalization, or arithmetic with per-channel constants, into an earlier Conv or ConvTranspose."""
    return _fold_chain(node, rewrite)


@rule(*AFFINE_OPS, when=affine_after("Gemm", "MatMul"))
def fold_affine_into_matmul(node: Node, rewrite: Rewriter) -> bool:
    """Folds a BatchNormalization, or arithmetic with per-column constants, into an earlier MatMul or Gemm."""
    return _fold_chain(node, rewrite)


@rule(*AFFINE_OPS, when=affine_after(*_NORMS))
def fold_affine_into_norm(node: Node, rewrite: Rewriter) -> bool:
    """Folds per-channel arithmetic into the scale and bias of an earlier batch, instance or layer normalization."""
    return _fold_chain(node, rewrite)


@np.errstate(all="ignore")
def _fold_chain(first: Node, rewrite: Rewriter) -> bool:
    source = affine_source(first) or ABSENT
    layer, second = source.producer, first.output.sole_reader
    if (
        layer is None
        or layer.domain != ""
        or source.sole_reader is None
        or is_hard_sigmoid_factor(first, rewrite.model)
    ):
        return False
    if layer.op == "MatMul" and first.op == "Add" and (second is None or affine_source(second) is None):
        return False  # the Add is the MatMul's bias, and nothing follows that could be folded
    for last, _, total in reversed(list(chain_from(first))):
        if (vectors := per_channel(layer, total)) is not None:
            if (result := followed_by(rewrite, layer, vectors)) is not None:
                rewrite.replace(last, [result])
            return result is not None
    return False


def per_channel(layer: Node, affine: Affine) -> Affine | None:
    """Returns a map as vectors over the layer's output channels, or None if it varies along another axis."""
    shape, axis = shape_of(layer.output), -1 if layer.op in ("MatMul", "LayerNormalization") else 1
    return affine.along(axis, len(shape), length) if shape and isinstance(length := shape[axis], int) else None


def followed_by(rewrite: Rewriter, layer: Node, affine: Affine) -> Value | None:
    """Makes a copy of a layer that also applies `affine`, which comes from `per_channel`."""
    if (
        not has_plain_bias(layer)
        or len(layer.outputs) > 1
        or layer.attrs.get("training_mode")
        or reads_dequantized(layer)
    ):
        return None
    scales = affine.scales
    if (layer.op == "MatMul" and not scales) or (
        layer.op in _NORMS and shape_of(layer.inputs[1]) != affine.scale.shape
    ):
        return None
    weight = _scaled_outputs(rewrite, layer, affine.scale) if scales else layer.inputs[1]
    if weight is None or (bias := shifted_bias(rewrite, layer, affine)) is None:
        return None
    return with_operands(rewrite, layer, layer.inputs[0], weight, bias)


def with_operands(rewrite: Rewriter, layer: Node, data: Value, weight: Value, bias: Value) -> Value:
    """Makes a copy of a layer with other operands. A new bias comes from `shifted_bias`, and includes Gemm's beta."""
    if layer.op != "MatMul":
        beta = layer.attrs.get("beta") if bias is layer.input(2) else None
        return rewrite.like(layer, data, weight, bias, *layer.inputs[3:], beta=beta)
    product = rewrite.like(layer, data, weight)
    return product if bias is ABSENT else rewrite.op("Add", product, bias)


def _scaled_outputs(rewrite: Rewriter, layer: Node, scale: Array) -> Value | None:
    weight, groups = layer.inputs[1], layer.attrs.get("group", 1)
    if weight.const is None or (layer.op == "MatMul" and rank_of(weight) != 2):
        return None
    if layer.op == "ConvTranspose":  # its weight is stored as [groups * inputs, outputs of a group, ...]
        rows, columns = weight.const.shape[:2]
        return scaled_weight(rewrite, weight, scale.reshape(groups, 1, -1, 1), (groups, rows // groups, columns, -1), 2)
    if layer.op in ("MatMul", "Gemm") and not layer.attrs.get("transB"):
        return scaled_weight(rewrite, weight, scale, weight.const.shape, 1)
    return scaled_weight(rewrite, weight, scale[:, np.newaxis], (len(scale), -1), 0)


def has_plain_bias(layer: Node) -> bool:
    """Tells whether a layer's third input is absent, or is a constant that varies along its last axis only."""
    bias = layer.input(2)
    return bias is ABSENT or (bias.const is not None and prod(bias.const.shape[:-1]) == 1)


def changeable(rewrite: Rewriter, weight: Value) -> Tensor | None:
    """Returns a weight's tensor, if it is not shared, and if memory and the size budget allow a changed copy."""
    const = None if is_shared_weight(weight) else weight.const
    fits = const is not None and 0 < const.nbytes <= _MAX_WEIGHT_BYTES and rewrite.can_afford(const.nbytes, weight)
    return const if fits else None


def scaled_weight(rewrite: Rewriter, weight: Value, scale: Array, view: tuple[int, ...], axis: int) -> Value | None:
    """Makes the product of a weight, seen in the shape `view`, and `scale`. The layer's outputs lie along `axis`."""
    if (const := changeable(rewrite, weight)) is None:
        return None
    factor = scale.astype(np.promote_types(const.dtype, "float32"))
    result = cast_in_range(const.numpy().reshape(view) * factor, const.dtype, axis)
    return None if result is None else rewrite.constant(result.reshape(const.shape))


def shifted_bias(rewrite: Rewriter, layer: Node, affine: Affine) -> Value | None:
    """Makes the bias that a layer needs in order to apply `affine` too. That is `ABSENT` if it needs none."""
    old = layer.input(2)
    if old is ABSENT and not affine.shifts:
        return ABSENT
    bias = affine.shift + (0 if old is ABSENT else as_float64(old).ravel() * layer.attrs.get("beta", 1) * affine.scale)
    result = cast_in_range(bias[np.newaxis], dtype_of(old) or dtype_of(layer.inputs[1]), 0)
    return None if result is None else rewrite.constant(result[0])


def cast_in_range(array: Array, dtype: str | None, axis: int | None = None) -> Array | None:
    """Returns an array in the model's type, or None if it would overflow or, in half precision, underflow.

    With `axis`, the elements at one index of that axis are summed later, so only their largest must not underflow.
    """
    result = np.asarray(array, dtype)
    if dtype == "float16":
        others = () if axis is None else tuple(other for other in range(array.ndim) if other != axis)
        size = np.abs(array).max(others, initial=0)
        if ((size > 0) & (size < np.finfo("float16").smallest_normal)).any():
            return None
    return result if np.count_nonzero(np.isfinite(result)) == result.size else None
