"""What the nodes before and after a value make of it, where that forbids a rewrite which is otherwise sound."""

from collections.abc import Callable

from onnx import TensorProto

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.shapes import dtype_of

_HORIZON = 24
_MIXING = frozenset(
    {
        *("BatchNormalization", "Conv", "ConvTranspose", "Gemm", "GRU", "LayerNormalization", "LogSoftmax", "LSTM"),
        *("MatMul", "RMSNormalization", "Shape", "Sigmoid", "Size", "Softmax", "Attention"),
    }
)
"""Ops past which neither the sign of a zero nor an exact tie can be counted on."""
_STEPS = frozenset(
    {
        *("Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "IsInf", "Less", "LessOrEqual", "Mod", "NonZero"),
        *("OneHot", "Range", "Round", "Shrink", "Sign", "ThresholdedRelu"),
    }
)
_PATTERN_CORES = ("Sqrt", "Erf", "Tanh", "MatMulInteger")
_PATTERN_DEPTH = 7


def shows_sign_of_zero(value: Value) -> bool:
    """Whether it may be divided by, so that -0.0 in place of 0.0 would turn an infinity round."""
    return _may_reach(value, lambda node, port: (node.op, port) in (("Div", 1), ("Reciprocal", 0)) or _inverts(node))


def shows_last_bit(value: Value) -> bool:
    """Whether it may be truncated or compared, so that other rounding would give quite another result."""
    return _may_reach(value, _is_step)


def _is_step(node: Node, port: int) -> bool:
    if node.op in ("Resize", "Upsample"):  # a size is its scale times the old one, rounded down
        return port > 0
    return node.op in _STEPS or (node.op == "Cast" and dtype_of(node.output) not in FLOATS)


def _inverts(node: Node) -> bool:
    exponent = node.input(1).const
    return node.op == "Pow" and (exponent is None or exponent.size != 1 or exponent.numpy().item() < 0)


def _is_opaque(node: Node) -> bool:
    """A body or a call may do anything with its inputs, and text spells out their every bit."""
    is_call = node.domain != "" and not node.is_sink
    spells = node.op == "Cast" and node.attrs.get("to") == TensorProto.STRING
    return bool(node.subgraphs) or is_call or spells or (node.op == "CastLike" and dtype_of(node.output) not in FLOATS)


def _may_reach(start: Value, is_target: Callable[[Node, int], bool]) -> bool:
    """True also where it leaves a subgraph, or the search would go too far."""
    pending, seen = [start], set[Node]()
    while pending:
        for node, port in pending.pop().uses:
            if is_target(node, port) or len(seen) > _HORIZON or _is_opaque(node):
                return True
            if node.is_sink and node.graph is not None and node.graph.parent is not None:
                return True
            if node not in seen and node.op not in _MIXING:
                seen.add(node)
                pending.extend(node.outputs)
    return False


def ends_runtime_pattern(step: Node) -> bool:
    """Whether arithmetic with a constant is the tail of a spelled-out normalization, Gelu or quantized MatMul.

    Runtimes fuse those into one kernel, but only when they are whole.
    """
    level = [step]
    for _ in range(_PATTERN_DEPTH):
        producers = dict.fromkeys(value.producer for node in level for value in node.inputs)
        level = [node for node in producers if node is not None and node.domain == ""]
        if any(node.op in _PATTERN_CORES for node in level):
            return True
        level = [node for node in level if _is_within_pattern(node)]
    return False


def _is_within_pattern(node: Node) -> bool:
    return node.op in ("Cast", "Div", "Mul", "Reciprocal") or (
        node.op == "Add" and any(value.const is not None for value in node.inputs)
    )
