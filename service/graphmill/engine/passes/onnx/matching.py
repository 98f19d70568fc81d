"""Small questions that rules ask of the nodes around them."""

from collections.abc import Iterator
from math import isclose

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import NATIVE
from graphmill.engine.shapes import dtype_of, shape_of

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
_SPELLING_ERROR = {"float16": 1e-3, "float32": 1e-6, "float64": 1e-7}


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


def scalar_of(value: Value) -> float | None:
    """The number in a constant of one element, of any rank."""
    const = value.const
    if const is None or const.size != 1 or const.dtype not in NATIVE:
        return None
    number: float = const.numpy().item()
    return number


def is_about(value: Value, number: float) -> bool:
    """Whether a constant is `number`, as nearly as its type and a decimal spelling allow."""
    found = scalar_of(value)
    return found is not None and isclose(found, number, rel_tol=_SPELLING_ERROR.get(dtype_of(value) or "", 0))


def fits_into(operand: Value, target: Value) -> bool:
    """Whether broadcasting `operand` against `target` is proved to leave the shape of `target` as it is."""
    small, large = shape_of(operand), shape_of(target)
    if small is None or large is None:
        return small == ()
    return len(small) <= len(large) and all(a in (1, b) for a, b in zip(small[::-1], large[::-1], strict=False))


def is_dequantized(value: Value) -> bool:
    """A runtime fuses a DequantizeLinear with the op that reads it, so that op has to keep its form."""
    return value.producer is not None and value.producer.op == "DequantizeLinear"
