"""Shape functions of elementwise ops. They also compute the tracked entries of small integer tensors."""

import operator
from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from graphmill.engine.formats.onnx.types import DTYPE_NAMES
from graphmill.engine.ir import Model, Node
from graphmill.engine.ops import MICROSOFT, ML, Trait, ops_with
from graphmill.engine.shapes import dims
from graphmill.engine.shapes.dims import Dim, at_least, symbol
from graphmill.engine.shapes.facts import (
    TRACKED_DTYPES,
    Fact,
    broadcast_shapes,
    dtype_of,
    fact_of,
    first_dtype,
    is_trackable,
    own_dim,
    shape_of,
)
from graphmill.engine.shapes.functions import infers

_COMPARISONS = ops_with(Trait.COMPARISON)
_SAME_DTYPE_UNARY = ops_with(Trait.UNARY) - {"Cast", "Clip", "IsInf", "IsNaN"}
"""The unary ops that have one input and keep its dtype."""


def _divide(dividend: Dim, divisor: Dim) -> Dim | None:
    """Returns the quotient rounded towards zero, as ONNX does for integers, or None if it is unknown."""
    if (exact := dims.exact_quotient(dividend, divisor)) is not None:
        return exact
    if isinstance(dividend, int) and isinstance(divisor, int) and divisor:
        return abs(dividend) // abs(divisor) * (1 if (dividend < 0) == (divisor < 0) else -1)
    if isinstance(divisor, int) and divisor > 0 and at_least(dividend, 0):
        return dims.floor_divide(dividend, divisor)
    return None


def _remainder(dividend: Dim, divisor: Dim) -> Dim | None:
    """Returns the remainder only if no operand is negative, since Mod's two sign rules agree there."""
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


@infers(*ops_with(Trait.KEEPS_SHAPE), "Clip", "MemcpyFromHost", "MemcpyToHost")
@infers("Binarizer", "Imputer", domain=ML)
@infers("BiasGelu", "FastGelu", "Gelu", "Inverse", "MoE", "QuickGelu", "RotaryEmbedding", domain=MICROSOFT)
@infers("QLinearLeakyRelu", "QLinearSigmoid", "QLinearSoftmax", "Trilu", domain=MICROSOFT)
def _like_input(node: Node, model: Model) -> Fact:
    source = fact_of(node.inputs[0])
    return source if source.entries is None else Fact(source.dtype, source.shape)


@infers("BatchNormalization", "GroupNormalization", "LayerNormalization")
def _normalization(node: Node, model: Model) -> Fact | None:
    # Before opset 17 a LayerNormalization is ONNX Runtime's own, whose output has the dtype of the scale.
    typed_like = node.inputs[1 if node.op == "LayerNormalization" and model.opset < 17 else 0]
    return Fact(dtype_of(typed_like), shape_of(node.inputs[0])) if len(node.outputs) == 1 else None


@infers("Identity")
def _identity(node: Node, model: Model) -> Fact:
    return fact_of(node.inputs[0])


@infers("PRelu")
def _prelu(node: Node, model: Model) -> Fact:
    """Keeps only the dims on which ONNX and ONNX Runtime agree: the runtime lets the slope enlarge the input."""
    given, widened = shape_of(node.inputs[0]), broadcast_shapes(map(shape_of, node.inputs))
    if given is None or widened is None or len(given) != len(widened):
        return Fact(dtype_of(node.inputs[0]), None)
    shape = (own_dim(node.output, axis) if dim != given[axis] == 1 else dim for axis, dim in enumerate(widened))
    return Fact(dtype_of(node.inputs[0]), tuple(shape))


@infers(*_SAME_DTYPE_UNARY, *ops_with(Trait.BROADCASTING))
def _elementwise(node: Node, model: Model) -> Fact:
    op, facts = node.op, list(map(fact_of, node.inputs))
    dtype = (
        "bool"
        if op in _COMPARISONS
        else first_dtype(facts[1:] if op == "Where" else facts[:1] if op == "Pow" else facts)
    )
    if "broadcast" in node.attrs:  # before opset 7 the second input is aligned with an axis of the first
        return Fact(dtype, facts[0].shape)
    result = Fact(dtype, facts[0].shape if len(facts) == 1 else broadcast_shapes([fact.shape for fact in facts]))
    if dtype not in TRACKED_DTYPES or op not in _ON_ENTRIES:
        return result
    entries = [fact.entries for fact in facts if fact.entries is not None]
    if len(entries) < len(facts) or not is_trackable(dtype, result.static_shape):
        return result
    columns: Iterable[tuple[Dim, ...]]
    if len(set(map(len, entries))) == 1 and all(len(fact.shape or ()) < 2 for fact in facts):
        columns = zip(*entries, strict=True)
    else:
        columns = np.broadcast(*(np.asarray(fact.grid(), object) for fact in facts))
    return Fact(dtype, result.shape, tuple([_entry(node, operands, dtype) for operands in columns]))


def _entry(node: Node, operands: tuple[Dim, ...], dtype: str | None) -> Dim:
    """Returns one element of the node's output, or a symbol for it if it is unknown or might overflow."""
    result = _ON_ENTRIES[node.op](*operands)
    if result is None or not _fits(result, dtype):
        return symbol((node.op, node.attrs.get("fmod", 0), dtype, *operands), 0 if dtype == "bool" else None)
    return result


def _fits(entry: Dim, dtype: str | None) -> bool:
    """Returns whether an entry cannot overflow the dtype. Sizes are assumed to fit in 32 bits."""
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


@infers("DynamicQuantizeLinear")
def _dynamic_quantize(node: Node, model: Model) -> list[Fact]:
    return [Fact("uint8", shape_of(node.inputs[0])), Fact("float32", ()), Fact("uint8", ())]
