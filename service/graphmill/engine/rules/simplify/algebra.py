"""Applies identities that hold for every input, including NaN and the infinities."""

from math import inf

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS, INTEGERS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rewrite.outline import works_on_data
from graphmill.engine.rewrite.patterns import Const, Var, op, result_of, scalar_of, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.operand_checks import fits_into, uniform_of
from graphmill.engine.rules.runtime_patterns import ends_runtime_pattern, is_misfused_norm
from graphmill.engine.rules.sensitivity import exposes_rounding, exposes_sign_of_zero
from graphmill.engine.shapes import dtype_of, rank_of

_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1, "Pow": 1, "And": 1, "Or": 0, "Xor": 0, "Max": -inf, "Min": inf}
_ROUNDING = sorted_ops_with(Trait.ROUNDS_TO_INTEGER)
_OPPOSITES = {"Less": "GreaterOrEqual", "Greater": "LessOrEqual", "GreaterOrEqual": "Less", "LessOrEqual": "Greater"}
_CLAMPS = ("Clip", "Max", "Min", "Relu")
x, y = variables("x y")
_neutral = Const("y").where(lambda value: uniform_of(value) in (0, 1, inf, -inf))


@rule(op(*_NEUTRAL)(x, _neutral), op("Max", "Min")(_neutral, x))
def remove_neutral_operand(rewrite: Rewriter, node: Node, x: Value, y: Value) -> Value | None:
    """Replaces `x + 0`, `x * 1`, `x / 1`, `x and true` and the like with `x`, if the constant does not enlarge it."""
    if uniform_of(y) != _NEUTRAL[node.op] or not fits_into(y, x):
        return None
    if dtype_of(x) in (*INTEGERS, "bool"):
        return None if node.op == "Pow" else x  # a runtime may compute Pow in floats, which round
    if node.op in ("Add", "Sub") and exposes_sign_of_zero(node.output):  # -0.0 + 0.0 is 0.0
        return None
    return None if scalar_of(y) is None and ends_runtime_pattern(node) else x


_never_negative = result_of(*sorted_ops_with(Trait.NEVER_NEGATIVE)).named("x")


@rule(
    op.Neg(op.Neg(x).shared()),
    op.Not(op.Not(x).shared()),
    op.Abs(result_of("Abs", "Exp", "Sigmoid", "Softmax").named("x")),  # Relu and HardSigmoid may give -0.0
    op.Relu(_never_negative.where(lambda value: dtype_of(value) in FLOATS)),  # Abs of the least integer is negative
    op.Sign(result_of("Sign").named("x")),
    op(*_ROUNDING)(result_of(*_ROUNDING, "Sign").named("x")),
    op("And", "Or", "Max", "Min")(x, x, ...),
)
def remove_repeated_op(rewrite: Rewriter, node: Node, x: Value) -> Value | None:
    """Removes a double negation, a Relu or Abs of a value that is never negative, a second rounding and `max(x, x)`."""
    return x if len(set(node.inputs)) == 1 else None


_factor = Const("y").where(lambda value: isinstance(scalar_of(value), float))


@rule(op("Add", "Sub")(y, -x), op("Mul", "Div")(-x, _factor), _factor / -x, when=works_on_data)
def absorb_negation(rewrite: Rewriter, node: Node, x: Value, y: Value) -> Value:
    """Replaces `a + -b` with `a - b` and `a - -b` with `a + b`, and moves a negation into a constant factor."""
    if node.op in ("Add", "Sub"):
        return rewrite.op("Sub" if node.op == "Add" else "Add", y, x)
    opposite = rewrite.constant(-np.asarray(y.array()))
    return rewrite.like(node, *(opposite if value is y else x for value in node.inputs))


_root = result_of("Sqrt").named("root")


@rule(x * (op.Reciprocal(_root) | 1 / _root).named("inverse"))
def divide_by_root(rewrite: Rewriter, node: Node, x: Value, root: Value, inverse: Value) -> Value | None:
    """Replaces `a * (1 / sqrt(b))` with `a / sqrt(b)`. A root is never so small that its reciprocal overflows."""
    if x.const is not None or x is inverse or exposes_rounding(node.output):
        return None
    guarded = root.producer.inputs[0].produced_by("Add") if root.producer else None
    means = [value.produced_by("ReduceMean") for value in guarded.inputs] if guarded else []
    return None if any(is_misfused_norm(mean, node.output) for mean in means if mean) else rewrite.op("Div", x, root)


_mask = op.Cast(y.where(lambda value: dtype_of(value) == "bool")).shared()


@rule((x * _mask).shared().named("masked") * _mask)
def remove_repeated_mask(rewrite: Rewriter, masked: Value) -> Value:
    """Removes a second multiplication by the same mask of zeros and ones."""
    return masked


@rule(op.Not(op(*_OPPOSITES)(x, y).node("comparison")), min_opset=12)
def invert_comparison(rewrite: Rewriter, comparison: Node, x: Value, y: Value) -> Value | None:
    """Replaces a negated comparison of integers with the opposite comparison. For floats, NaN forbids this."""
    return rewrite.op(_OPPOSITES[comparison.op], x, y) if dtype_of(x) in ("int32", "int64") else None


@rule(op.Where(op.Not(Var("negated")).shared() | Const("condition"), x, y), op.Where(y, x, x))
def simplify_where(rewrite: Rewriter, node: Node, negated: Value | None = None) -> Value | None:
    """Simplifies a Where whose condition is constant or negated, or whose two choices are the same value."""
    condition, if_true, if_false = node.inputs
    if negated is not None:
        return rewrite.like(node, negated, if_false, if_true)
    if (outcome := 1 if if_true is if_false else uniform_of(condition)) is None:
        return None
    chosen = if_true if outcome else if_false
    return chosen if all(value is chosen or fits_into(value, chosen) for value in node.inputs) else None


_clamp = op(*_CLAMPS)(...).node("inner")


@rule(op(*_CLAMPS)(_clamp, ...), op("Max", "Min")(Const("y"), _clamp), dtypes=["float32"])
def merge_clamps(rewrite: Rewriter, node: Node, inner: Node) -> Value | None:
    """Merges two clamps into one Clip. A clamp is a Clip, a Relu, or a Min or Max with a number."""
    first, second = _bounds_of(inner), _bounds_of(node)
    if first is None or second is None or ({node.op, inner.op} != {"Clip"} and exposes_sign_of_zero(node.output)):
        return None
    low, high = (rewrite.constant(min(max(bound, second[1]), second[2]), "float32") for bound in first[1:])
    return rewrite.for_opset("Clip", first[0], min=low, max=high).output


def _bounds_of(node: Node) -> tuple[Value, float, float] | None:
    """Returns the input, the lower bound and the upper bound of a clamp of floats, or None for any other node."""
    source, low, high = node.inputs[0], None, None
    if node.op == "Relu":
        low, high = 0.0, inf
    elif node.op == "Clip":
        largest = float(np.finfo(dtype_of(source) or "float32").max)  # a missing bound still clamps an infinity
        low, high = (
            node.attrs.get(name, default) if node.input(port) is ABSENT else scalar_of(node.inputs[port])
            for port, name, default in ((1, "min", -largest), (2, "max", largest))
        )
    elif node.op in ("Min", "Max") and len(node.inputs) == 2:
        source, bound = node.inputs if node.inputs[0].const is None else node.inputs[::-1]
        if rank_of(source) == rank_of(node.output) is not None:
            low, high = (scalar_of(bound), inf) if node.op == "Max" else (-inf, scalar_of(bound))
    return (source, low, high) if low is not None and high is not None and low <= high else None


@rule(op.Cast(op.Cast(x).shared().named("y")))
def merge_casts(rewrite: Rewriter, node: Node, x: Value, y: Value) -> Value | None:
    """Replaces a lossless Cast and the Cast after it with one Cast, or with none."""
    source, middle, target = (dtype_of(value) or "" for value in (x, y, node.output))
    if not {source, middle, target} <= {*INTEGERS, "bool", "float16", "float32", "float64"}:
        return None
    through_floats = source in INTEGERS and middle in FLOATS
    if not (np.iinfo(source).bits <= np.finfo(middle).nmant if through_floats else np.can_cast(source, middle)):
        return None
    if source == target:
        return x
    # An integer that is out of range wraps around, and a float need not.
    return None if through_floats and target in INTEGERS else rewrite.like(node, x)
