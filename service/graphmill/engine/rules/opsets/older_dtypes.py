"""Gives a node dtypes that its op has at an older opset, both in the schema and in ONNX Runtime's kernels."""

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.legality import OpSignature, Port, signature_at, typed_ports
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.opsets.downgrades.declaring import InexpressibleError
from graphmill.engine.rules.widening import compute_in, wider_dtypes
from graphmill.engine.runtime.kernels import has_kernel_for
from graphmill.engine.shapes import dtype_of

_CLAMPS = ("Clip", "Max", "Min", "Relu")


def fit_dtypes(node: Node, rewrite: Rewriter, signature: OpSignature, old: int) -> None:
    """Replaces a node that came from opset `old` if the rewriter's opset lacks its op in these dtypes."""
    opset = rewrite.model.opsets[node.domain]
    inputs = list(typed_ports(signature.inputs, node.inputs))
    by_group: dict[str | None, str] = {}
    widened: dict[str | None, str] = {}
    for port, value in (*inputs, *typed_ports(signature.outputs, node.outputs)):
        if (dtype := dtype_of(value)) is None or not (value.name or value.uses):
            continue
        if port.group is not None and by_group.setdefault(port.group, dtype) != dtype:
            raise InexpressibleError(f"{node.op} cannot mix {by_group[port.group]} and {dtype} at opset {opset}")
        if dtype in port.dtypes and (
            node.domain or len(port.dtypes) == 1 or not _loses_kernel(node.op, dtype, old, opset)
        ):
            continue
        if node.op in _CLAMPS and dtype in ("int32", "int64"):
            rewrite.replace(node, [_clamp_by_comparing(node, rewrite, dtype)])
            return
        can_be_cast = not node.subgraphs and any(port.group == other.group for other, _ in inputs)
        if not can_be_cast or (wider := _wider_dtype(node.op, port, dtype, opset)) is None:
            lacking = "ONNX Runtime has no kernel for" if dtype in port.dtypes else "there is no"
            raise InexpressibleError(f"{lacking} {node.op} of {dtype} at opset {opset}")
        widened[port.group] = wider
    if widened:
        rewrite.replace(node, compute_in(node, rewrite, signature, widened))


def _wider_dtype(op: str, port: Port, dtype: str, opset: int) -> str | None:
    cast = signature_at("Cast", opset, "")
    if cast is None or dtype not in cast.inputs[0].dtypes:
        return None
    allowed = [wider for wider in wider_dtypes(op, port, dtype) if wider in port.dtypes]
    return next((wider for wider in allowed if port.name == "indices" or has_kernel_for(op, wider, opset)), None)


def _loses_kernel(op: str, dtype: str, old: int, new: int) -> bool:
    # The runtime computes float16 in float32 where it has no kernel.
    return dtype != "float16" and has_kernel_for(op, dtype, old) and not has_kernel_for(op, dtype, new)


def _clamp_by_comparing(node: Node, rewrite: Rewriter, dtype: str) -> Value:
    """Selects with Where, since no float holds every int64, and few devices have the float64 that int32 needs."""
    if node.op == "Relu":
        bounds = [("Less", rewrite.constant(0, dtype))]
    elif node.op == "Clip":
        bounds = [("Less", node.input(1)), ("Greater", node.input(2))]
        if "min" in node.attrs or "max" in node.attrs:
            raise InexpressibleError(f"there is no Clip of {dtype} at opset {rewrite.opset}")
    else:
        bounds = [("Less" if node.op == "Max" else "Greater", value) for value in node.inputs[1:]]
    result = rewrite.op("Identity", node.inputs[0])
    for comparison, bound in bounds:
        if bound is not ABSENT:
            result = rewrite.op("Where", rewrite.op(comparison, result, bound), bound, result)
    return result
