"""Moves scaling and shifting to where it is free: into the next layer, an earlier one, or other arithmetic."""

import numpy as np

from graphmill.engine.ir import Array, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.affine import (
    AFFINE_OPS,
    ARITHMETIC,
    Affine,
    affine_of,
    affine_source,
    chain_from,
    exact,
    stored,
)
from graphmill.engine.rules.fuse.weights import followed_by, has_plain_bias, per_channel, scaled, shifted_bias
from graphmill.engine.rules.matching import is_dequantized, next_op, scalar_step, sole_producer
from graphmill.engine.rules.simplify.views import VIEWS
from graphmill.engine.rules.surroundings import ends_runtime_pattern, shows_last_bit, shows_sign_of_zero
from graphmill.engine.shapes import dtype_of, rank_of, shape_of

_WIDE_FLOATS = ("float32", "float64")
"""In half precision the order of factors is often chosen to stay in range."""
_ABSORBED = 2.0**-10
_MAX_PATH = 6


@rule("Conv", "ConvTranspose", "Gemm", "MatMul")
def fold_affine_into_next_layer(node: Node, rewrite: Rewriter) -> Value | None:
    """Per-channel arithmetic before a Conv, Gemm or MatMul joins its weights. A shift stays where padding follows."""
    weight = node.inputs[1].const
    if weight is None or not has_plain_bias(node) or node.attrs.get("transA") or (found := _step_before(node)) is None:
        return None
    source, affine = found
    groups, flipped = node.attrs.get("group", 1), node.op == "Conv" or bool(node.attrs.get("transB"))
    if node.op in ("Gemm", "MatMul") and len(weight.shape) != 2:
        return None
    # As [groups, outputs, inputs, kernel], or with inputs before outputs.
    view = (groups, weight.shape[0] // groups, weight.shape[1], -1)
    channels = groups * view[2] if flipped else weight.shape[0]
    vectors = affine.along(-1 if node.op == "MatMul" else 1, rank_of(source) or 2, channels)
    if vectors is None or (affine.shifts and not _takes_shift(node)):
        return None
    spread, outputs = ((groups, 1, -1, 1), 1) if flipped else ((groups, -1, 1, 1), 2)
    new = scaled(rewrite, node.inputs[1], vectors.scale.reshape(spread), view, outputs)
    bias: Value | None = node.input(2)
    if new is not None and affine.shifts:
        terms = weight.numpy().reshape(view).sum(3, "float64", keepdims=True) * vectors.shift.reshape(spread)
        shift = terms.sum(3 - outputs).ravel() * node.attrs.get("alpha", 1)
        bias = shifted_bias(rewrite, node, Affine(np.ones(()), shift))
    if new is None or bias is None:
        return None
    if node.op != "MatMul":
        return rewrite.like(node, source, new, bias, **({"beta": None} if affine.shifts else {}))
    product = rewrite.like(node, source, new)
    return product if bias is ABSENT else rewrite.op("Add", product, bias)


def _takes_shift(layer: Node) -> bool:
    if layer.op == "MatMul":  # it must have a bias to join
        bias = next_op(layer.output, "Add")
        return bias is not None and affine_source(bias) is not None
    padded = any(layer.attrs.get("pads", ())) or layer.attrs.get("auto_pad", "").startswith("SAME")
    return layer.op != "ConvTranspose" and not padded


@rule("BatchNormalization")
def fold_affine_into_next_norm(node: Node, rewrite: Rewriter) -> Value | None:
    """Per-channel arithmetic before a BatchNormalization joins its scale and mean."""
    if affine_source(node) is None or (found := _step_before(node)) is None:
        return None
    gamma, beta, mean, variance = node.inputs[1:]
    vectors = found[1].along(1, rank_of(found[0]) or 2, len(exact(gamma)))
    if vectors is None:
        return None
    scale = stored(exact(gamma) * vectors.scale, dtype_of(gamma))
    centre = stored((exact(mean) - vectors.shift) / vectors.scale, dtype_of(mean))
    if scale is None or centre is None:
        return None
    return rewrite.like(node, found[0], rewrite.constant(scale), beta, rewrite.constant(centre), variance)


def _step_before(layer: Node) -> tuple[Value, Affine] | None:
    step = sole_producer(layer.inputs[0], *AFFINE_OPS)
    source = None if step is None else affine_source(step)
    if step is None or source is None or dtype_of(source) not in _WIDE_FLOATS or not rank_of(source):
        return None
    if ends_runtime_pattern(step) or is_dequantized(source):
        return None
    affine = affine_of(step)
    return (source, affine) if affine.is_mild else None


@rule(*ARITHMETIC)
def merge_affine_chain(node: Node, rewrite: Rewriter) -> bool | None:
    """A run of Add, Sub, Mul and Div by constants is at most one Mul and one Add."""
    if next_op(node.output, *ARITHMETIC) is None or (source := affine_source(node)) is None:
        return None
    steps: list[tuple[Node, Affine]] = []
    for step, total in chain_from(node) if dtype_of(source) in _WIDE_FLOATS else ():
        own = affine_of(step)
        if step.op not in ARITHMETIC or not total.is_mild or _absorbs(total.shift - own.shift, own.shift):
            break
        steps.append((step, total))
    if len(steps) < 2:
        return None
    last, total = steps[-1]
    negates = bool((total.scale == -1).all()) and total.shifts
    if len(steps) <= (1 if negates else total.scales + total.shifts) or shows_last_bit(last.output):
        return None
    if ends_runtime_pattern(node):
        return None
    if any(step.op in ("Add", "Sub") for step, _ in steps) and shows_sign_of_zero(last.output):
        return None
    scale, shift = (rewrite.constant(array, dtype_of(source)) for array in (total.scale, total.shift))
    if negates:
        result = rewrite.op("Sub", shift, source)
    else:
        result = rewrite.op("Mul", source, scale) if total.scales else source
        result = rewrite.op("Add", result, shift) if total.shifts else result
    rewrite.replace(last, [result])
    return True


def _absorbs(first: Array, second: Array) -> bool:
    """Whether one term would be lost in the other, as the epsilon in `1 - x + 1e-10` would."""
    small, large = sorted((float(abs(first).max()), float(abs(second).max())))
    return 0 < small < large * _ABSORBED


@rule("Mul", "Div")
def fold_scale_upstream(node: Node, rewrite: Rewriter) -> Value | None:
    """A scalar factor moves back through reshapes, transposes and products, to a weight or factor that takes it."""
    step = scalar_step(node)
    if step is None or dtype_of(node.output) not in _WIDE_FLOATS or rank_of(step[0]) != rank_of(node.output):
        return None
    source, factor, _ = step
    if source.produced_by(*VIEWS, "Transpose", "MatMul") is None or not _scale(factor).is_mild:
        return None
    return None if shows_last_bit(node.output) else _times(rewrite, source, factor, _MAX_PATH)


@rule("MatMul")
def merge_matmul_scales(node: Node, rewrite: Rewriter) -> Value | None:
    """Where both operands of a MatMul are scaled, as in exported attention, the first takes both factors."""
    first, second = (scalar_step(sole_producer(value, "Mul", "Div")) for value in node.inputs)
    if first is None or second is None or dtype_of(node.output) not in _WIDE_FLOATS:
        return None
    if rank_of(second[0]) != rank_of(node.inputs[1]) or not _scale(second[1]).is_mild:
        return None
    left = _times(rewrite, node.inputs[0], second[1], 1)
    return None if left is None else rewrite.like(node, left, second[0])


def _scale(factor: float) -> Affine:
    return Affine(np.array(factor, "float64"), np.zeros(()))


def _times(rewrite: Rewriter, value: Value, factor: float, reach: int) -> Value | None:
    """`value * factor` at no cost in nodes."""
    node = value.producer
    if node is None or node.domain != "" or value.sole_reader is None or not reach or shape_of(value) is None:
        return None
    if node.op in ("Mul", "Div") and (step := scalar_step(node)) is not None:
        if ends_runtime_pattern(node) or not _scale(step[1] * factor).is_mild or rank_of(step[0]) != rank_of(value):
            return None
        return rewrite.op("Mul", step[0], rewrite.constant(step[1] * factor, dtype_of(value)))
    if node.op == "Add":
        layer = sole_producer(affine_source(node) or ABSENT, "MatMul")
        return None if layer is None else _rescaled(rewrite, layer, affine_of(node).then(_scale(factor)))
    if node.op in ("Conv", "Gemm", "MatMul") and node.inputs[1].const is not None:
        return _rescaled(rewrite, node, _scale(factor))
    for port in (0, 1) if node.op == "MatMul" else (0,) if node.op in (*VIEWS, "Transpose") else ():
        if (operand := _times(rewrite, node.inputs[port], factor, reach - 1)) is not None:
            return rewrite.like(node, *node.inputs[:port], operand, *node.inputs[port + 1 :])
    return None


def _rescaled(rewrite: Rewriter, layer: Node, affine: Affine) -> Value | None:
    vectors = per_channel(layer, affine)
    return None if vectors is None else followed_by(rewrite, layer, vectors)
