"""Fuses activations that exporters write as several nodes."""

from math import isclose, pi, sqrt

import numpy as np

from graphmill.engine.ir import Array, Model, Node, Value
from graphmill.engine.ops import op_info
from graphmill.engine.rewrite.patterns import Scalar, find_matches, op, scalar_of, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.affine import WIDE_FLOATS
from graphmill.engine.rules.fuse.scalars import maybe_scaled, scaled, scaled_and_shifted
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.shapes import dtype_of, rank_of

_TOLERANCE = {"float16": 1e-3, "float32": 1e-5}
"""How far a constant may be from the exact one. ONNX Runtime has HardSigmoid and Gelu for no other type."""
_GELU_ARGUMENTS = {"Erf": (0, sqrt(0.5)), "Tanh": (0, sqrt(2 / pi), 0, 0.044715 * sqrt(2 / pi))}
_MAX_DEPTH = 6

x, axis, gated, top, argument = variables("x axis gated top argument")
_exp = op.Exp((x - op.ReduceMax(x, axes=[axis], keepdims=1)).shared())
_ramp = scaled_and_shifted(x)
_clamp = op.Clip(_ramp, 0, Scalar("top")) | op.Clip(_ramp, min=0, max=top)
_scaled_before_gate = _clamp * scaled(gated)
_hard_swish_gate = op.HardSigmoid(x, alpha=lambda alpha: isclose(alpha, 1 / 6, rel_tol=1e-6), beta=0.5)
_gelu_gate = scaled_and_shifted(op("Erf", "Tanh")(argument).node("curve"))


@rule(_exp / op.ReduceSum(_exp, axes=[axis], keepdims=1), dtypes=WIDE_FLOATS)
def fuse_softmax(rewrite: Rewriter, x: Value, axis: int) -> Value | None:
    """Replaces `exp(x - max(x)) / sum(exp(x - max(x)))` with Softmax."""
    if rewrite.opset < 13 and axis + 1 != rank_of(x):
        return None  # the older Softmax also runs over all later axes
    return rewrite.op("Softmax", x, axis=axis)


@rule(_clamp | scaled(_clamp | _clamp * gated) | _scaled_before_gate, dtypes=_TOLERANCE)
def fuse_hard_sigmoid(
    rewrite: Rewriter,
    node: Node,
    x: Value,
    top: float,
    gated: Value | None = None,
    scale: float = 1,
    shift: float = 0,
    factor: float = 1,
) -> Value | None:
    """Replaces a Clip that is scaled to lie between 0 and 1 with HardSigmoid, also where it gates a product."""
    if not _scales_to_one(node, factor, top) or (node.op == "Clip" and x is node.inputs[0]):
        return None
    alpha, beta = scale / top, shift / top
    if not 1e-6 < abs(alpha) < 1e6 or abs(beta) > 16:
        return None
    gate = rewrite.op("HardSigmoid", x, alpha=alpha, beta=beta)
    return gate if gated is None else rewrite.op("Mul", gated, gate)


def _scales_to_one(node: Node, factor: float, top: float) -> bool:
    tolerance = _TOLERANCE.get(dtype_of(node.output) or "")
    return bool(tolerance and isinstance(top, float) and top > 0 and isclose(factor * top, 1, rel_tol=tolerance))


def is_hard_sigmoid_factor(step: Node, model: Model) -> bool:
    """Tells whether a node is the `a / 6` of `a / 6 * clip(b, 0, 6)`, which an earlier layer must not take away."""
    product = step.output.sole_reader
    matches = () if product is None else find_matches(_scaled_before_gate, product, model)
    return any(_scales_to_one(step, match["factor"], match["top"]) for match in matches)


@rule(x * _hard_swish_gate, min_opset=14, dtypes=op_info("HardSwish").runtime_dtypes)
def fuse_hard_swish(rewrite: Rewriter, x: Value) -> Value:
    """Replaces `x * HardSigmoid(x)` with HardSwish, if the slope is 1/6."""
    return rewrite.op("HardSwish", x)


@rule(x * op.Sigmoid(maybe_scaled(x)), min_opset=24, dtypes=_TOLERANCE)
def fuse_swish(rewrite: Rewriter, x: Value, factor: float = 1.0) -> Value | None:
    """Replaces `x * sigmoid(alpha * x)` with Swish."""
    if (
        rewrite.spec.target
        and rewrite.target.runtime_can(Capability.FUSE_PATTERNS)
        and rewrite.target.has_op("Sigmoid")
    ):
        return None  # the runtime fuses the parts itself, and may have no kernel for Swish
    if rewrite.opset > 24 and not rewrite.target.lists("Swish"):
        return None  # ONNX Runtime runs Swish through its function body, which it loads only at opset 24
    return rewrite.op("Swish", x, alpha=float(factor))


@rule(x * op.Tanh(op.Softplus(x)), min_opset=18, dtypes=_TOLERANCE)
def fuse_mish_for_target(rewrite: Rewriter, x: Value) -> Value | None:
    """Replaces `x * tanh(softplus(x))` with Mish, for a target that lacks one of those ops."""
    return None if all(map(rewrite.target.has_op, ("Softplus", "Tanh", "Mul"))) else rewrite.op("Mish", x)


@rule(maybe_scaled(_gelu_gate * x) | _gelu_gate * scaled(x).shared(), min_opset=20, dtypes=_TOLERANCE)
def fuse_gelu(
    rewrite: Rewriter, x: Value, argument: Value, curve: Node, scale: float = 1, shift: float = 0, factor: float = 1
) -> Value | None:
    """Replaces `x * (1 + erf(x / sqrt(2))) / 2` or its tanh approximation with Gelu, in any order of the factors."""
    if scale != shift or scale * factor != 0.5 or rank_of(x) is None or rank_of(x) != rank_of(argument):
        return None
    found, wanted = _polynomial(argument, x, _MAX_DEPTH), _GELU_ARGUMENTS[curve.op]
    tolerance = _TOLERANCE.get(dtype_of(x) or "", 0)
    if found is None or len(found) != len(wanted) or not np.allclose(found, wanted, tolerance, 0):
        return None
    return rewrite.op("Gelu", x, approximate="tanh" if curve.op == "Tanh" else None)


@np.errstate(all="ignore")
def _polynomial(value: Value, variable: Value, depth: int) -> Array | None:
    """Returns the coefficients of `value` in powers of `variable`, lowest first, or None if it is no polynomial."""
    if value is variable:
        return np.array([0.0, 1.0])
    if (number := scalar_of(value)) is not None:
        return np.array([float(number)])
    node = value.produced_by("Add", "Mul", "Div", "Pow")
    if node is None or not depth:
        return None
    left, right = (_polynomial(operand, variable, depth - 1) for operand in node.inputs)
    if left is None or right is None:
        return None
    polynomial = np.polynomial.polynomial  # numpy imports it only now
    if node.op in ("Add", "Mul"):
        return np.asarray((polynomial.polyadd if node.op == "Add" else polynomial.polymul)(left, right))
    if len(right) > 1 or (node.op == "Pow" and right[0] not in (2, 3)):
        return None
    return np.asarray(left / right[0] if node.op == "Div" else polynomial.polypow(left, int(right[0])))
