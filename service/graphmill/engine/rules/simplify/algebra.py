"""Identities that hold for every input, NaN and the infinities included."""

from math import inf

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS, INTEGERS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import (
    both_ways,
    fits_into,
    is_shape_arithmetic,
    scalar_of,
    sole_producer,
    uniform_of,
)
from graphmill.engine.rules.surroundings import ends_runtime_pattern, shows_last_bit, shows_sign_of_zero
from graphmill.engine.shapes import dtype_of, rank_of

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0, "Xor": 0, "Max": -inf, "Min": inf}
_ROUNDING = ("Ceil", "Floor", "Round")
_NO_EFFECT_AFTER = {
    "Abs": ("Abs", "Exp", "Sigmoid", "Softmax"),
    "Relu": ("Abs", "Exp", "Relu", "Sigmoid", "Softmax", "HardSigmoid"),
    "Sign": ("Sign",),
    **dict.fromkeys(_ROUNDING, (*_ROUNDING, "Sign")),
}
_OPPOSITES = {"Less": "GreaterOrEqual", "Greater": "LessOrEqual", "GreaterOrEqual": "Less", "LessOrEqual": "Greater"}
_CLAMPS = ("Clip", "Max", "Min", "Relu")


@rule(*_NEUTRAL)
def remove_neutral_operand(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses `x + 0`, `x * 1`, `x / 1`, `x and true` and the like, where the constant does not enlarge `x`."""
    for data, operand in both_ways(node):
        if operand.const is None or (operand is not node.inputs[1] and node.op in ("Sub", "Div", "Pow")):
            continue
        if not fits_into(operand, data) or uniform_of(operand) != _NEUTRAL[node.op]:
            continue
        if node.op == "Pow" and dtype_of(data) in INTEGERS:
            return None  # it may be computed in floats, which round
        if dtype_of(data) not in (*INTEGERS, "bool"):
            if node.op in ("Add", "Sub") and shows_sign_of_zero(node.output):  # -0.0 + 0.0 is 0.0
                return None
            if operand.const.size > 1 and ends_runtime_pattern(node):
                return None
        return data
    return None


@rule("Neg", "Not", *_NO_EFFECT_AFTER, "And", "Or", "Max", "Min")
def remove_repeated_op(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses a double negation, a Relu or Abs of what cannot be negative, a second rounding and `max(x, x)`."""
    source = node.inputs[0]
    if node.op in ("Neg", "Not"):
        inner = source.produced_by(node.op)
        return None if inner is None else inner.inputs[0]
    if node.op in _NO_EFFECT_AFTER:
        unsigned = node.op != "Relu" or dtype_of(source) in FLOATS  # Abs of the least integer is negative
        return source if unsigned and source.produced_by(*_NO_EFFECT_AFTER[node.op]) else None
    return source if all(value is source for value in node.inputs) else None


@rule("Add", "Sub", "Mul", "Div")
def absorb_negation(node: Node, rewrite: Rewriter) -> Value | None:
    """`a + -b` is `a - b`, `a - -b` is `a + b`, and `-a * c` is `a * -c`."""
    for other, negated in both_ways(node):
        if (inner := sole_producer(negated, "Neg")) is None or is_shape_arithmetic(node.output):
            continue
        if node.op == "Add" or (node.op == "Sub" and negated is node.inputs[1]):
            return rewrite.op("Sub" if node.op == "Add" else "Add", other, inner.inputs[0])
        if node.op in ("Mul", "Div") and isinstance(scalar_of(other), float):
            opposite = rewrite.constant(-np.asarray(other.array()))
            return rewrite.like(node, *(inner.inputs[0] if value is negated else opposite for value in node.inputs))
    return None


@rule("Mul")
def divide_by_root(node: Node, rewrite: Rewriter) -> Value | None:
    """`a * (1 / sqrt(b))` is `a / sqrt(b)`. A root is never so small that its reciprocal overflows."""
    for other, inverse in both_ways(node):
        root = reciprocal_of(inverse) if inverse.sole_reader is node and other.const is None else None
        if root is not None and root.produced_by("Sqrt") and not shows_last_bit(node.output):
            return rewrite.op("Div", other, root)
    return None


def reciprocal_of(value: Value) -> Value | None:
    """The `x` of `1 / x`."""
    node = value.produced_by("Reciprocal", "Div")
    if node is None or node.op == "Reciprocal":
        return None if node is None else node.inputs[0]
    one, divisor = node.inputs
    return divisor if scalar_of(one) == 1 and dtype_of(one) in FLOATS and fits_into(one, divisor) else None


@rule("Mul")
def remove_repeated_mask(node: Node, rewrite: Rewriter) -> Value | None:
    """Multiplying twice by the same mask of zeros and ones is multiplying once."""
    for masked, mask in both_ways(node):
        inner, cast = masked.produced_by("Mul"), mask.produced_by("Cast")
        if inner is not None and cast is not None and mask in inner.inputs and dtype_of(cast.inputs[0]) == "bool":
            return masked
    return None


@rule("Not", min_opset=12)
def invert_comparison(node: Node, rewrite: Rewriter) -> Value | None:
    """The negation of an ordering of integers is the opposite ordering. With floats NaN forbids that."""
    inner = sole_producer(node.inputs[0], *_OPPOSITES)
    if inner is None or dtype_of(inner.inputs[0]) not in ("int32", "int64"):
        return None
    return rewrite.op(_OPPOSITES[inner.op], *inner.inputs)


@rule("Where")
def simplify_where(node: Node, rewrite: Rewriter) -> Value | None:
    """Resolves a Where whose condition is constant or negated, or whose two choices are the same."""
    condition, yes, no = node.inputs
    if (negation := condition.produced_by("Not")) is not None:
        return rewrite.like(node, negation.inputs[0], no, yes)
    always = 1 if yes is no else uniform_of(condition)
    chosen = None if always is None else yes if always else no
    if chosen is not None and all(value is chosen or fits_into(value, chosen) for value in node.inputs):
        return chosen
    return None


@rule(*_CLAMPS)
def merge_clamps(node: Node, rewrite: Rewriter) -> Value | None:
    """Two of Clip, Relu, and Min or Max with a number, are one Clip."""
    inner = next(filter(None, (sole_producer(value, *_CLAMPS) for value in node.inputs[:2])), None)
    if inner is None or dtype_of(node.output) != "float32":
        return None
    first, second = clamp_of(inner), clamp_of(node)
    if first is None or second is None or second[0] is not inner.output:
        return None
    if (node.op != "Clip" or inner.op != "Clip") and shows_sign_of_zero(node.output):
        return None
    low, high = (min(max(bound, second[1]), second[2]) for bound in first[1:])
    if rewrite.opset < 11:
        return rewrite.op("Clip", first[0], min=low, max=high)
    return rewrite.op("Clip", first[0], rewrite.constant(low, "float32"), rewrite.constant(high, "float32"))


def clamp_of(node: Node) -> tuple[Value, float, float] | None:
    """The input and the bounds of a clamp of floats."""
    source, low, high = node.inputs[0], None, None
    if node.op == "Relu":
        low, high = 0.0, inf
    elif node.op == "Clip":
        largest = float(np.finfo(dtype_of(source) or "float32").max)  # a missing bound still clamps an infinity
        low, high = (
            node.attrs.get(name, default) if node.input(port) is ABSENT else scalar_of(node.inputs[port])
            for port, name, default in ((1, "min", -largest), (2, "max", largest))
        )
    for data, bound in both_ways(node) if node.op in ("Min", "Max") else ():
        if (number := scalar_of(bound)) is not None and rank_of(data) == rank_of(node.output) is not None:
            source, low, high = (data, number, inf) if node.op == "Max" else (data, -inf, number)
    return (source, low, high) if low is not None and high is not None and low <= high else None


@rule("Cast")
def merge_casts(node: Node, rewrite: Rewriter) -> Value | None:
    """A Cast that loses nothing, followed by another, is one Cast or none."""
    inner = node.inputs[0].produced_by("Cast")
    if inner is None:
        return None
    source, middle, target = (dtype_of(value) or "" for value in (inner.inputs[0], inner.output, node.output))
    if not {source, middle, target} <= {*INTEGERS, "bool", "float16", "float32", "float64"}:
        return None
    if not _is_lossless(source, middle):
        return None
    if source == target:
        return inner.inputs[0]
    wraps_otherwise = source in INTEGERS and middle in FLOATS and target in INTEGERS
    return None if wraps_otherwise else rewrite.like(node, inner.inputs[0])


def _is_lossless(source: str, target: str) -> bool:
    if source in INTEGERS and target in FLOATS:
        return bool(np.iinfo(source).bits <= np.finfo(target).nmant)
    return bool(np.can_cast(source, target, "safe"))
