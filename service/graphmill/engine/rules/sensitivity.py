"""Checks whether the ops around a value forbid a rewrite that is sound in itself."""

from collections.abc import Callable

from onnx import TensorProto

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.rewrite.patterns import scalar_of
from graphmill.engine.shapes import dtype_of

_MAX_VISITED = 24
_MIXING = frozenset(
    {
        *("BatchNormalization", "Conv", "ConvTranspose", "Gemm", "GRU", "LayerNormalization", "LogSoftmax", "LSTM"),
        *("MatMul", "RMSNormalization", "Shape", "Sigmoid", "Size", "Softmax", "Attention"),
    }
)
"""After these ops, a model cannot rely on the sign of a zero or on an exact tie."""
_DISCONTINUOUS = ops_with(Trait.DISCONTINUOUS)


def exposes_sign_of_zero(value: Value) -> bool:
    """Checks whether a later op may divide by the value, so that -0.0 for 0.0 changes the sign of an infinity."""
    return _may_reach(value, _may_divide)


def exposes_rounding(value: Value) -> bool:
    """Checks whether a later op may truncate or compare the value, so that other rounding changes the result."""
    return _may_reach(value, _is_discontinuous)


def _is_discontinuous(node: Node, port: int) -> bool:
    if node.op in ("Resize", "Upsample"):  # a size is its scale times the old one, rounded down
        return port > 0
    return node.op in _DISCONTINUOUS or (node.op == "Cast" and dtype_of(node.output) not in FLOATS)


def _may_divide(node: Node, port: int) -> bool:
    if node.op == "Pow":
        return (exponent := scalar_of(node.input(1))) is None or exponent < 0
    return (node.op, port) in (("Div", 1), ("Reciprocal", 0))


def _is_opaque(node: Node) -> bool:
    """Checks for a subgraph or a call, which may do anything, and for a cast to text, which shows every bit."""
    is_call = node.domain != "" and not node.is_sink
    prints = node.op == "Cast" and node.attrs.get("to") == TensorProto.STRING
    return bool(node.subgraphs) or is_call or prints or (node.op == "CastLike" and dtype_of(node.output) not in FLOATS)


def _may_reach(start: Value, is_target: Callable[[Node, int], bool]) -> bool:
    """Also returns True if the value leaves a subgraph, or if the search grows too large."""
    pending, seen = [start], set[Node]()
    while pending:
        for node, port in pending.pop().uses:
            if is_target(node, port) or len(seen) > _MAX_VISITED or _is_opaque(node):
                return True
            if node.is_sink and node.graph is not None and node.graph.parent is not None:
                return True
            if node not in seen and node.op not in _MIXING:
                seen.add(node)
                pending.extend(node.outputs)
    return False
