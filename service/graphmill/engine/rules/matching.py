"""Small questions that rules ask of the nodes around them."""

from collections.abc import Iterator
from math import isfinite

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import INTEGERS, NATIVE
from graphmill.engine.rewrite.patterns import scalar_of as scalar_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.shapes import dtype_of, fact_of, shape_of

UNARY = frozenset(
    {
        *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Cast", "Ceil", "Celu", "Clip"),
        *("Cos", "Cosh", "Elu", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "IsInf", "IsNaN"),
        *("LeakyRelu", "Log", "Mish", "Neg", "Not", "Reciprocal", "Relu", "Round", "Selu", "Shrink", "Sigmoid"),
        *("Sign", "Sin", "Sinh", "Softplus", "Softsign", "Sqrt", "Swish", "Tan", "Tanh", "ThresholdedRelu"),
    }
)
"""Ops that map each element of their first input on its own."""
BROADCASTING = frozenset(
    {
        *("Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Equal", "Greater"),
        *("GreaterOrEqual", "Less", "LessOrEqual", "Max", "Mean", "Min", "Mod", "Mul", "Or", "Pow", "Sub", "Sum"),
        *("Where", "Xor"),
    }
)
"""Elementwise ops that broadcast all their inputs against each other (Max, Mean, Min and Sum from opset 8)."""
_MAX_UNIFORM = 2**14
_MOVABLE = NATIVE | {"bfloat16", "string", None}


def sole_producer(value: Value, *ops: str) -> Node | None:
    """The producer, if it is one of these ops and would go with the value's one reader."""
    return value.produced_by(*ops) if value.sole_reader is not None else None


def next_op(value: Value, *ops: str) -> Node | None:
    """The one reader, if it is one of these ops."""
    reader = value.sole_reader
    return reader if reader is not None and reader.is_op(*ops) else None


def both_ways(node: Node | None) -> Iterator[tuple[Value, Value]]:
    """The two operands of a commutative op, in either order."""
    if node is not None and len(node.inputs) == 2:
        yield node.inputs[0], node.inputs[1]
        yield node.inputs[1], node.inputs[0]


def other_operand(node: Node, value: Value) -> Value:
    return node.inputs[1] if node.inputs[0] is value else node.inputs[0]


def scalar_step(node: Node | None) -> tuple[Value, float, float] | None:
    """`x`, `scale` and `shift` of an Add, Sub, Mul or Div of floats by one finite number."""
    if node is None or not node.is_op("Add", "Sub", "Mul", "Div"):
        return None
    for port in (1, 0):
        number, source = scalar_of(node.inputs[port]), node.inputs[1 - port]
        if not isinstance(number, float) or not isfinite(number):
            continue
        if node.op in ("Add", "Mul"):
            return (source, 1, number) if node.op == "Add" else (source, number, 0)
        if node.op == "Sub":
            return (source, 1, -number) if port else (source, -1, number)
        return (source, 1 / number, 0) if port and number else None
    return None


def fits_into(operand: Value, target: Value) -> bool:
    """Whether broadcasting `operand` against `target` is proved to leave the shape of `target` as it is."""
    small, large = shape_of(operand), shape_of(target)
    if small is None or large is None:
        return small == ()
    return len(small) <= len(large) and all(a in (1, b) for a, b in zip(small[::-1], large[::-1], strict=False))


def is_dequantized(value: Value) -> bool:
    """A runtime fuses a DequantizeLinear with the op that reads it, so that op has to keep its form."""
    return value.producer is not None and value.producer.op == "DequantizeLinear"


def is_movable(value: Value) -> bool:
    """Whether any op may reshape, transpose or measure it. Of 4-bit and 8-bit floats and the like, only some can."""
    return dtype_of(value) in _MOVABLE


def is_integer_divisor(value: Value) -> bool:
    """Such a value must not become a constant with a 0: ONNX Runtime refuses that even in a branch it never takes."""
    return dtype_of(value) in INTEGERS and any(port == 1 and node.is_op("Div", "Mod") for node, port in value.uses)


def uniform_of(value: Value) -> float | None:
    """The number that fills a constant. Large ones are weights, and are not read to find out."""
    const = value.const
    if const is None or not 0 < const.size <= _MAX_UNIFORM or const.dtype not in NATIVE:
        return None
    array = const.numpy()
    first: float = array.item(0)
    return first if array.size == 1 or (array.item(-1) == first and (array == first).all()) else None


def is_shape_arithmetic(value: Value) -> bool:
    """Whether its entries are tracked, in which case the shape rules know best how to compute it."""
    return fact_of(value).entries is not None


def replace_if_gone(rewrite: Rewriter, node: Node, value: Value, *inner: Node) -> bool:
    """Replace a node, and tell whether these others went with it. If not, the rule should decline."""
    rewrite.replace(node, [value])
    rewrite.sweep()
    return all(member.graph is None for member in inner)
