"""Shapes of elementwise ops, and their arithmetic on tracked entries."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from graphmill.engine.formats.onnx.types import DTYPE_NAMES
from graphmill.engine.ir import Model, Node
from graphmill.engine.shapes import dims
from graphmill.engine.shapes.dims import Dim, at_least, symbol
from graphmill.engine.shapes.dispatch import infers
from graphmill.engine.shapes.facts import Fact, broadcast_shapes, dtype_of, fact_of, is_trackable, own_dim, shape_of

UNARY = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Ceil", "Celu", "Cos", "Cosh", "Elu"),
    *("Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Log", "Mish", "Neg", "Not"),
    *("Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid", "Sign", "Sin", "Sinh", "Softplus", "Softsign"),
    *("Sqrt", "Swish", "Tan", "Tanh", "ThresholdedRelu"),
)
"""One input, and each element of the output depends on that element alone and has its dtype."""
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
BROADCASTING = (
    *("Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Max", "Mean", "Min", "Mod", "Mul"),
    *("Or", "Pow", "Sub", "Sum", "Where", "Xor", *COMPARISONS),
)
"""Elementwise over all inputs, with numpy's broadcasting from opset 7 on."""
_SHAPE_KEEPING = (
    *("Clip", "CumSum", "Hardmax", "InstanceNormalization", "LogSoftmax", "LRN", "ScatterElements", "ScatterND"),
    *("Softmax", "Trilu"),
)


def _divide(dividend: Dim, divisor: Dim) -> Dim | None:
    """Towards zero, as ONNX does for integers."""
    if (exact := dims.exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(dividend, int) and isinstance(divisor, int) and divisor:
        return abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)
    if isinstance(divisor, int) and divisor > 0 and at_least(dividend, 0):
        return dims.floor_divide(dividend, divisor)
    return None


def _remainder(dividend: Dim, divisor: Dim) -> Dim | None:
    """Only where both sign rules agree."""
    if not (isinstance(divisor, int) and divisor > 0 and at_least(dividend, 0)):
        return None
    rest = dividend - dims.floor_divide(dividend, divisor) * divisor
    return rest if isinstance(rest, int) else symbol(("mod", rest))


def _less(first: Dim, second: Dim) -> Dim | None:
    return 1 if at_least(second, first + 1) else 0 if at_least(first, second) else None


def _equal(first: Dim, second: Dim) -> Dim | None:
    return 1 if first == second else 0 if _less(first, second) or _less(second, first) else None


def _choose(condition: Dim, chosen: Dim, otherwise: Dim) -> Dim | None:
    return chosen if condition == 1 or chosen == otherwise else otherwise if condition == 0 else None


_ON_ENTRIES: dict[str, Callable[..., Dim | None]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Div": _divide,
    "Mod": _remainder,
    "Abs": lambda entry: entry if at_least(entry, 0) else None,
    "Min": lambda *entries: reduce(dims.minimum, entries),
    "Max": lambda *entries: reduce(dims.maximum, entries),
    "Equal": _equal,
    "Less": _less,
    "Greater": lambda first, second: _less(second, first),
    "LessOrEqual": lambda first, second: _less(first, second + 1),
    "GreaterOrEqual": lambda first, second: _less(second, first + 1),
    "Not": lambda entry: 1 - entry if isinstance(entry, int) else None,
    "And": lambda first, second: 0 if 0 in (first, second) else _choose(first, second, 0),
    "Or": lambda first, second: 1 if 1 in (first, second) else _choose(first, 1, second),
    "Where": _choose,
}


@infers(*_SHAPE_KEEPING)
def _like_input(node: Node, model: Model) -> Fact:
    return Fact(dtype_of(node.inputs[0]), shape_of(node.inputs[0]))


@infers("BatchNormalization", "LayerNormalization")
def _normalization(node: Node, model: Model) -> Fact | None:
    return Fact(dtype_of(node.inputs[0]), shape_of(node.inputs[0])) if len(node.outputs) == 1 else None


@infers("Identity")
def _identity(node: Node, model: Model) -> Fact:
    return fact_of(node.inputs[0])


@infers("PRelu")
def _prelu(node: Node, model: Model) -> Fact:
    """ONNX Runtime lets a slope enlarge the input and the standard does not, so only what both agree on is known."""
    given, widened = shape_of(node.inputs[0]), broadcast_shapes(map(shape_of, node.inputs))
    if given is None or widened is None or len(given) != len(widened):
        return Fact(dtype_of(node.inputs[0]), None)
    shape = (own_dim(node.output, axis) if dim != given[axis] == 1 else dim for axis, dim in enumerate(widened))
    return Fact(dtype_of(node.inputs[0]), tuple(shape))


@infers(*UNARY, *BROADCASTING)
def _elementwise(node: Node, model: Model) -> Fact:
    facts = [fact_of(value) for value in node.inputs]
    typed = facts[1:] if node.op == "Where" else facts[:1] if node.op == "Pow" else facts
    dtype = "bool" if node.op in COMPARISONS else next((fact.dtype for fact in typed if fact.dtype), None)
    if "broadcast" in node.attrs:  # before opset 7 the second input is aligned with an axis of the first
        return Fact(dtype, facts[0].shape)
    result = Fact(dtype, broadcast_shapes([fact.shape for fact in facts]))
    if node.op not in _ON_ENTRIES or any(fact.entries is None for fact in facts):
        return result
    if not is_trackable(dtype, result.static_shape):
        return result
    columns = np.broadcast(*(np.asarray(fact.grid(), object) for fact in facts))
    return Fact(dtype, result.shape, tuple(_entry(node, operands, dtype) for operands in columns))


def _entry(node: Node, operands: tuple[Dim, ...], dtype: str | None) -> Dim:
    result = _ON_ENTRIES[node.op](*operands)
    if result is None or not _fits(result, dtype):
        return symbol((node.op, node.attrs.get("fmod", 0), dtype, *operands), 0 if dtype == "bool" else None)
    return result


def _fits(entry: Dim, dtype: str | None) -> bool:
    """Sizes are taken to fit in 32 bits; what mixes them with huge numbers might wrap."""
    if isinstance(entry, int):
        return -(2**63) <= entry < 2**63 if dtype == "int64" else -(2**31) <= entry < 2**31
    if dtype == "int32" and not all(_is_size(item) for monomial in entry.terms for item in monomial):
        return False
    return all(abs(factor) < 2**24 for factor in entry.terms.values())


def _is_size(item: dims.Symbol) -> bool:
    return item.key[0] in ("input", "dim", "broadcast") or (item.key[0] in ("floor", "min") and item.low is not None)


@infers("Cast", "CastLike")
def _cast(node: Node, model: Model) -> Fact:
    source = fact_of(node.inputs[0])
    dtype = DTYPE_NAMES.get(node.attrs["to"]) if node.op == "Cast" else dtype_of(node.inputs[1])
    if source.entries is None or dtype == source.dtype:
        return Fact(dtype, source.shape, source.entries)
    if dtype == "bool":
        truths = [_equal(entry, 0) for entry in source.entries]
        return Fact(dtype, source.shape, None if None in truths else tuple(int(truth == 0) for truth in truths))
    exact = dtype == "int64" or (dtype == "int32" and all(_fits(entry, dtype) for entry in source.entries))
    return Fact(dtype, source.shape, source.entries if exact else None)
