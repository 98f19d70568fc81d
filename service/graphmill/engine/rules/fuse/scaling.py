"""Moves scaling and shifting to where it costs nothing: into the next layer, an earlier one, or other arithmetic."""

import numpy as np

from graphmill.engine.ir import Array, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rewrite.guards import reads_dequantized
from graphmill.engine.rewrite.patterns import Const, op, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse import affine, weights
from graphmill.engine.rules.fuse.activations import is_hard_sigmoid_factor
from graphmill.engine.rules.fuse.affine import WIDE_FLOATS, Affine, affine_of, affine_source, as_float64
from graphmill.engine.rules.fuse.scalars import ARITHMETIC, scalar_step, scaled
from graphmill.engine.rules.operand_checks import sole_producer
from graphmill.engine.rules.runtime_patterns import ends_runtime_pattern
from graphmill.engine.rules.sensitivity import exposes_rounding, exposes_sign_of_zero
from graphmill.engine.shapes import dtype_of, rank_of, shape_of

_LAYOUT_OPS = (*sorted_ops_with(Trait.VIEW), "Transpose")
_ABSORBED = 2.0**-10
_MAX_PATH = 6

left, right = variables("left right")
_step = op(*affine.AFFINE_OPS)(...).node("step")


@rule(op("Conv", "ConvTranspose", "Gemm", "MatMul")(_step, Const("weight"), ...))
def fold_affine_into_next_layer(rewrite: Rewriter, node: Node, step: Node, weight: Value) -> Value | None:
    """Folds per-channel arithmetic into the weights of the next Conv, Gemm or MatMul, but no shift across padding."""
    const, groups = weight.const, node.attrs.get("group", 1)
    if const is None or node.attrs.get("transA") or (node.op in ("Gemm", "MatMul") and len(const.shape) != 2):
        return None
    if not weights.has_plain_bias(node) or (step.op == "Add" and not _takes_shift(node)):
        return None
    # The weight is seen as [groups, outputs, inputs, kernel], or with the inputs before the outputs.
    view = (groups, const.shape[0] // groups, const.shape[1], -1)
    outputs_first = node.op == "Conv" or node.attrs.get("transB")
    spread, outputs = ((groups, 1, -1, 1), 1) if outputs_first else ((groups, -1, 1, 1), 2)
    source, vectors = _movable_step(step, -1 if node.op == "MatMul" else 1, groups * view[3 - outputs])
    if vectors is None or (vectors.shifts and not _takes_shift(node)):
        return None
    with np.errstate(all="ignore"):
        new = weights.scaled_weight(rewrite, weight, vectors.scale.reshape(spread), view, outputs)
        bias: Value | None = node.input(2)
        if new is not None and vectors.shifts:
            terms = const.numpy().reshape(view).sum(3, "float64", keepdims=True) * vectors.shift.reshape(spread)
            shift = terms.sum(3 - outputs).ravel() * node.attrs.get("alpha", 1)
            bias = weights.shifted_bias(rewrite, node, Affine(shift=shift))
    return None if new is None or bias is None else weights.with_operands(rewrite, node, source, new, bias)


def _takes_shift(layer: Node) -> bool:
    if layer.op == "MatMul":  # a shift needs a bias to join
        bias = layer.output.sole_reader
        return bias is not None and bias.op == "Add" and affine_source(bias) is not None
    padded = any(layer.attrs.get("pads", ())) or layer.attrs.get("auto_pad", "").startswith("SAME")
    return layer.op != "ConvTranspose" and not padded


@rule(op.BatchNormalization(_step, Const("gamma"), Const("beta"), Const("mean"), Const("variance")))
def fold_affine_into_next_norm(
    rewrite: Rewriter, node: Node, step: Node, gamma: Value, beta: Value, mean: Value, variance: Value
) -> Value | None:
    """Folds per-channel arithmetic into the scale and the mean of the next BatchNormalization."""
    source, vectors = _movable_step(step, 1, (old_scale := as_float64(gamma)).size)
    if vectors is None or affine_source(node) is None:
        return None
    with np.errstate(all="ignore"):
        scale = weights.cast_in_range(old_scale * vectors.scale, dtype_of(gamma))
        centre = weights.cast_in_range((as_float64(mean) - vectors.shift) / vectors.scale, dtype_of(mean))
    if scale is None or centre is None:
        return None
    return rewrite.like(node, source, rewrite.constant(scale), beta, rewrite.constant(centre), variance)


@np.errstate(all="ignore")
def _movable_step(step: Node, axis: int, channels: int) -> tuple[Value, Affine | None]:
    """Returns the input of an affine node and, if the next layer may take it, the node's map over the channels."""
    source = affine_source(step) or ABSENT
    if dtype_of(source) not in WIDE_FLOATS or reads_dequantized(step) or ends_runtime_pattern(step):
        return source, None
    own, rank = affine_of(step), rank_of(source)
    return source, own.along(axis, rank, channels) if rank and own.can_move else None


@rule(*ARITHMETIC, when=affine.affine_after(*ARITHMETIC), dtypes=WIDE_FLOATS)
@np.errstate(all="ignore")
def merge_affine_chain(node: Node, rewrite: Rewriter) -> bool:
    """Replaces a run of Add, Sub, Mul and Div by constants with at most one Mul and one Add."""
    first = sole_producer(affine_source(node) or ABSENT, *ARITHMETIC)  # the rule starts from the run's second node
    if first is None or (source := affine_source(first)) is None or ends_runtime_pattern(first):
        return False
    steps, total = list[Node](), Affine()
    for step, own, longer in affine.chain_from(first):
        if step.op not in ARITHMETIC or not longer.can_move or _absorbs(longer.shift - own.shift, own.shift):
            break
        steps, total = [*steps, step], longer
    negates = total.shifts and not np.count_nonzero(total.scale != -1)
    if len(steps) <= max(1, 1 if negates else total.scales + total.shifts) or exposes_rounding(steps[-1].output):
        return False
    if any(step.op in ("Add", "Sub") for step in steps) and exposes_sign_of_zero(steps[-1].output):
        return False
    scale, shift = (rewrite.constant(array, dtype_of(source)) for array in total)
    if negates:
        result = rewrite.op("Sub", shift, source)
    else:
        result = rewrite.op("Mul", source, scale) if total.scales else source
        result = rewrite.op("Add", result, shift) if total.shifts else result
    rewrite.replace(steps[-1], [result])
    return True


def _absorbs(first: Array, second: Array) -> bool:
    """Tells whether one term would be lost in the other, as the epsilon in `1 - x + 1e-10` would."""
    small, large = sorted((affine.largest(first), affine.largest(second)))
    return 0 < small < large * _ABSORBED


@rule(scaled(op(*_LAYOUT_OPS, "MatMul")(...).named("source")), dtypes=WIDE_FLOATS)
def fold_scale_upstream(rewrite: Rewriter, node: Node, source: Value, factor: float) -> Value | None:
    """Folds a scalar factor into an earlier weight or factor, across reshapes, transposes and matrix products."""
    if not _can_move(factor) or is_hard_sigmoid_factor(node, rewrite.model) or exposes_rounding(node.output):
        return None
    return _times(rewrite, source, factor, _MAX_PATH)


@rule(op.MatMul(scaled(left, "left_factor"), scaled(right)), dtypes=WIDE_FLOATS)
def merge_matmul_scales(rewrite: Rewriter, node: Node, right: Value, factor: float) -> Value | None:
    """Moves both factors to the first operand of a MatMul whose operands are both scaled, as in exported attention."""
    rescaled = _times(rewrite, node.inputs[0], factor, 1) if _can_move(factor) else None
    return None if rescaled is None else rewrite.like(node, rescaled, right)


def _can_move(factor: float) -> bool:
    return 1 / affine.MAX_SCALE <= abs(factor) <= affine.MAX_SCALE


@np.errstate(all="ignore")
def _times(rewrite: Rewriter, value: Value, factor: float, reach: int) -> Value | None:
    """Makes `value * factor` with no more nodes than before, by changing one that is at most `reach` nodes back."""
    node = value.producer
    if node is None or node.domain != "" or value.sole_reader is None or not reach or shape_of(value) is None:
        return None
    if node.op in ("Mul", "Div") and (step := scalar_step(node)) is not None:
        if ends_runtime_pattern(node) or not _can_move(step[1] * factor):
            return None
        return rewrite.op("Mul", step[0], rewrite.constant(step[1] * factor, dtype_of(value)))
    if node.op == "Add":
        layer = sole_producer(affine_source(node) or ABSENT, "MatMul")
        return None if layer is None else _rescaled(rewrite, layer, affine_of(node).then(Affine(np.array(factor))))
    if node.op in ("Conv", "Gemm", "MatMul") and node.inputs[1].const is not None:
        return _rescaled(rewrite, node, Affine(np.array(factor)))
    if node.op not in (*_LAYOUT_OPS, "MatMul") or reads_dequantized(node):
        return None
    for port in (0, 1) if node.op == "MatMul" else (0,):
        if (operand := _times(rewrite, node.inputs[port], factor, reach - 1)) is not None:
            return rewrite.like(node, *node.inputs[:port], operand, *node.inputs[port + 1 :])
    return None


def _rescaled(rewrite: Rewriter, layer: Node, scaling: Affine) -> Value | None:
    vectors = weights.per_channel(layer, scaling)
    return None if vectors is None else weights.followed_by(rewrite, layer, vectors)
