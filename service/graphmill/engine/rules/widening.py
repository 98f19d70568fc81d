"""Computes a node in a wider dtype, between Casts, where that gives the same result."""

from collections.abc import Mapping

from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS, INTEGERS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.rewrite.legality import OpSignature, Port, typed_ports
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.shapes import dtype_of

_HOLDERS = {
    "bool": ("uint8", "int32", "float32"),
    **dict.fromkeys(("int8", "uint8", "int16", "uint16"), ("int32", "float32", "int64")),
    **dict.fromkeys(("int32", "uint32"), ("int64", "float64")),
    **dict.fromkeys(("float16", "bfloat16"), ("float32",)),
}
"""The dtypes that hold every value of a dtype, the cheapest first."""
_SELECTING = ops_with(Trait.MOVES_DATA, Trait.COMPARISON, Trait.READS_SHAPE_ONLY) | {
    *("ArgMax", "ArgMin", "Clip", "Compress", "Max", "MaxPool", "Min", "NonZero", "ReduceMax", "ReduceMin", "Relu"),
    *("ReverseSequence", "Sign", "TopK", "Trilu", "Unique", "Where"),
}
"""These ops only compare and copy elements, so any dtype that holds the elements will do."""
_WRAPPING = frozenset({"Abs", "Add", "CumSum", "Div", "MatMul", "Mod", "Mul", "Neg", "ReduceSum", "Sub"})
"""A Cast back from a wider integer wraps around just as these ops do."""
_BOUND_TO_THEIR_DTYPES = ops_with(Trait.RANDOM) | {"BitCast", "Cast", "CastLike"}


def wider_dtypes(op: str, port: Port, dtype: str) -> list[str]:
    """Returns the dtypes in which a port of an op gives the same result as in `dtype`, up to rounding."""
    holders = _HOLDERS.get(dtype, ())
    if port.name == "indices" or op in _WRAPPING:
        return [wider for wider in holders if (wider in INTEGERS) == (dtype in INTEGERS)]
    return list(holders) if op in _SELECTING or (dtype in FLOATS and op not in _BOUND_TO_THEIR_DTYPES) else []


def compute_in(node: Node, rewrite: Rewriter, signature: OpSignature, dtypes: Mapping[str | None, str]) -> list[Value]:
    """Returns the node's outputs as a copy of it computes them, in which each given group of ports has that dtype."""
    inputs = [
        cast_to(rewrite, value, dtypes[port.group]) if port.group in dtypes and value is not ABSENT else value
        for port, value in typed_ports(signature.inputs, node.inputs)
    ]
    results = list(rewrite.for_opset(node, *inputs, outputs=len(node.outputs)).outputs)
    for port, old in typed_ports(signature.outputs, node.outputs):
        if port.group not in dtypes:
            continue
        result, dtype = results[old.port], dtype_of(old)
        if dtype == "bool" and dtypes[port.group] != "uint8":  # the maximum of no elements is negative, and means false
            results[old.port] = rewrite.op("Greater", result, rewrite.constant(0, dtypes[port.group]))
        elif dtype is not None:
            results[old.port] = cast_to(rewrite, result, dtype)
    return results


def cast_to(rewrite: Rewriter, value: Value, dtype: str) -> Value:
    """Returns the value in a dtype, with a Cast only if it has another one."""
    return value if dtype_of(value) == dtype else rewrite.op("Cast", value, to=DTYPE_CODES[dtype])
