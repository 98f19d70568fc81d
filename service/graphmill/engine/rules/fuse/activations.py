"""Activations that exporters spell out in several nodes."""

from math import inf, isclose, pi, sqrt

import numpy as np
from numpy.polynomial import polynomial

from graphmill.engine.ir import Array, Node, Value
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import (
    both_ways,
    next_op,
    other_operand,
    replace_if_gone,
    scalar_of,
    scalar_step,
    sole_producer,
)
from graphmill.engine.rules.simplify.algebra import clamp_of
from graphmill.engine.shapes import dtype_of, rank_of

_TOLERANCE = {"float16": 1e-3, "float32": 1e-5}
"""How far a constant may be from the exact one. ONNX Runtime has these activations for no other type."""
_GELU_ARGUMENTS = {"Erf": (0, sqrt(0.5)), "Tanh": (0, sqrt(2 / pi), 0, 0.044715 * sqrt(2 / pi))}
_MAX_DEPTH = 6


@rule("Clip", "Mul", "Div")
def fuse_hard_sigmoid(node: Node, rewrite: Rewriter) -> bool | None:
    """A clamp that is scaled to lie between 0 and 1 is a HardSigmoid, also where it gates a product."""
    for _ in range(2):  # from its last node too, before a later layer takes the factor
        if node.op != "Clip":
            node = sole_producer(node.inputs[0], "Clip", "Mul") or sole_producer(node.inputs[1], "Clip", "Mul") or node
    return node.op == "Clip" and _fuse_from_clamp(node, rewrite)


def _fuse_from_clamp(node: Node, rewrite: Rewriter) -> bool | None:
    tolerance = _TOLERANCE.get(dtype_of(node.output) or "")
    if tolerance is None or (clamp := clamp_of(node)) is None or clamp[1] != 0 or not 0 < clamp[2] < inf:
        return None
    source, _, top = clamp
    gated, last, factor = None, node, 1.0
    if top != 1:
        product = next_op(node.output, "Mul")
        if product is not None and scalar_step(product) is None:
            gated, last = other_operand(product, node.output), product
            if (early := scalar_step(sole_producer(gated, "Mul", "Div"))) and isclose(
                early[1] * top, 1, rel_tol=tolerance
            ):
                gated, factor = early[:2]
        if factor == 1 and (scaling := next_op(last.output, "Mul", "Div")) and (late := scalar_step(scaling)):
            last, factor = scaling, late[1]
        if not isclose(factor * top, 1, rel_tol=tolerance):
            return None
    alpha, beta = 1 / top, 0.0
    for _ in range(2):
        if (step := scalar_step(source.producer)) is not None and source.sole_reader is not None:
            source, alpha, beta = step[0], alpha * step[1], beta + alpha * step[2]
    if (last is node and source is node.inputs[0]) or not 1e-6 < abs(alpha) < 1e6 or abs(beta) > 16:
        return None
    gate = rewrite.op("HardSigmoid", source, alpha=float(alpha), beta=float(beta))
    result = gate if gated is None else rewrite.op("Mul", gated, gate)
    return _same_rank(result, last.output) and replace_if_gone(rewrite, last, result)


@rule("Mul", min_opset=14)
def fuse_hard_swish(node: Node, rewrite: Rewriter) -> Value | None:
    """`x * HardSigmoid(x)`, with a slope of 1/6, is a HardSwish."""
    for source, gate in both_ways(node):
        inner = sole_producer(gate, "HardSigmoid")
        if inner is None or inner.inputs[0] is not source or dtype_of(source) not in _TOLERANCE:
            continue
        if isclose(inner.attrs.get("alpha", 0.2), 1 / 6, rel_tol=1e-6) and inner.attrs.get("beta", 0.5) == 0.5:
            return rewrite.op("HardSwish", source)
    return None


@rule("Erf", "Tanh", min_opset=20)
def fuse_gelu(node: Node, rewrite: Rewriter) -> bool | None:
    """`x * (1 + erf(x / sqrt(2))) / 2` and its tanh approximation are a Gelu, with the factors in any order."""
    tolerance = _TOLERANCE.get(dtype_of(node.output) or "")
    gate, slope, offset = node.output, 1.0, 0.0
    for _ in range(2):
        if (reader := gate.sole_reader) is not None and (step := scalar_step(reader)) is not None:
            gate, slope, offset = reader.output, slope * step[1], offset * step[1] + step[2]
    last = next_op(gate, "Mul")
    if tolerance is None or last is None or slope != offset:
        return None
    source = other_operand(last, gate)
    if slope != 0.5:
        if (early := scalar_step(source.produced_by("Mul", "Div"))) is not None and slope * early[1] == 0.5:
            source = early[0]
        elif (
            (last := next_op(last.output, "Mul", "Div")) is None
            or not (late := scalar_step(last))
            or slope * late[1] != 0.5
        ):
            return None
    found, wanted = _polynomial(node.inputs[0], source, _MAX_DEPTH), _GELU_ARGUMENTS[node.op]
    if found is None or len(found) != len(wanted) or not np.allclose(found, wanted, tolerance, 0):
        return None
    result = rewrite.op("Gelu", source, approximate="tanh" if node.op == "Tanh" else None)
    return _same_rank(result, last.output) and replace_if_gone(rewrite, last, result)


def _polynomial(value: Value, variable: Value, depth: int) -> Array | None:
    """The coefficients of `value` in powers of `variable`, lowest first."""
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
    with np.errstate(all="ignore"):
        if node.op in ("Add", "Mul"):
            return np.asarray((polynomial.polyadd if node.op == "Add" else polynomial.polymul)(left, right))
        if len(right) > 1 or (node.op == "Pow" and right[0] not in (2, 3)):
            return None
        return np.asarray(left / right[0] if node.op == "Div" else polynomial.polypow(left, int(right[0])))


def _same_rank(new: Value, old: Value) -> bool:
    """A constant of one element may still have more dims than the input, and add them to the result."""
    return rank_of(new) is not None and rank_of(new) == rank_of(old)
