"""Computes a node's outputs from constant inputs: in numpy where that is exact, and otherwise in ONNX Runtime."""

from typing import Any

import numpy as np
from onnx import helper

from graphmill.engine.formats.onnx.arrays import from_array
from graphmill.engine.formats.onnx.files import to_bytes
from graphmill.engine.formats.onnx.tensors import ProtoTensor
from graphmill.engine.ir import Array, Graph, Model, Node, Tensor, Value
from graphmill.engine.ir.copying import copy_nodes
from graphmill.engine.ir.dtypes import NATIVE, dtype_name
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import op_info
from graphmill.engine.ops.schemas import schema_of
from graphmill.engine.runtime.backends.onnxruntime import compute_constants
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.isolation.process import isolated
from graphmill.engine.shapes.facts import dtype_of, fact_of
from graphmill.engine.shapes.operands import slice_windows, static_window


def evaluate(node: Node, model: Model) -> list[Array | Tensor | None] | None:
    """Returns a result for each output, with None for an omitted one. Returns None if the node cannot run."""
    arrays = [value.array() for value in node.inputs if value is not ABSENT and dtype_of(value) in NATIVE]
    if node.is_op("Div", "Mod") and _overflows_division(node):
        return None
    if len(arrays) == len(node.inputs) and dtype_of(node.output) in NATIVE and "broadcast" not in node.attrs:
        try:
            with np.errstate(all="ignore"):
                result = _in_numpy(node, [array for array in arrays if array is not None])
        except (ValueError, IndexError, TypeError):
            return None
        if result is not None and dtype_name(result.dtype) == dtype_of(node.output):
            return [np.asarray(result)]
    return _in_runtime(node, model)


def _overflows_division(node: Node) -> bool:
    """Checks for the smallest integer divided by -1. That crashes the runtime, and the node may never run."""
    dividend, divisor = (np.asarray(value.array()) for value in node.inputs)
    return dividend.dtype.kind == "i" and bool((dividend == np.iinfo(dividend.dtype).min).any() & (divisor == -1).any())


def _in_numpy(node: Node, inputs: list[Array]) -> Any:
    """Returns None to leave the node to ONNX Runtime. Cast and Slice need inferred facts, so they have no kernel."""
    if node.domain != "" or fact_of(node.output).static_shape is None:
        return None
    if node.op == "Cast":
        return _cast(inputs[0], np.dtype(dtype_of(node.output)))
    if node.op == "Slice":
        return _slice(node, inputs[0])
    kernel = op_info(node.op).kernel
    return None if kernel is None else kernel(node.attrs, *inputs)


def _cast(array: Array, dtype: np.dtype[Any]) -> Array | None:
    """Returns None for floats that the integer type cannot hold, and for casts that the runtime may round twice."""
    if array.dtype.kind == "f" and dtype.kind in "iu":
        in_range = (array >= 0 if dtype.kind == "u" else True) & (np.abs(array.astype("f8")) < np.iinfo(dtype).max)
        return array.astype(dtype) if in_range.all() else None
    return None if dtype == "float16" and array.dtype != "float32" else array.astype(dtype)


def _slice(node: Node, array: Array) -> Array | None:
    windows = slice_windows(node)
    for window in windows or ():
        if (taken := static_window(window, array.shape[window.axis])) is None:
            return None
        array = array.take(np.arange(len(taken)) * (taken.step if len(taken) > 1 else 0) + taken.start, window.axis)
    return None if windows is None else array


def _in_runtime(node: Node, model: Model) -> list[Array | Tensor | None] | None:
    schema = schema_of(node, model)
    if schema is None or node.is_op("Optional"):
        return None
    graph = Graph()
    sources = (value for value in dict.fromkeys(node.inputs) if value is not ABSENT)
    mapping = {value: graph.add_constant(Value(value.name, const=value.const)) for value in sources}
    copy = graph.add(copy_nodes([node], mapping)[0])
    named = [value for value in copy.outputs if value.name]
    graph.set_outputs(named, [Value(value.name) for value in named])
    # Use the op's own version, so that a runtime older than the model's opset can still fold the ops that it knows.
    opsets = {"": 7} | {node.domain: schema.since_version if node.domain else max(schema.since_version, 7)}
    ir_version = max(helper.find_min_ir_version_for([helper.make_opsetid("", opsets[""])], ignore_unknown=True), 4)
    single = to_bytes(Model(graph, opsets=opsets, ir_version=ir_version, payloads=model.payloads))
    try:
        results = iter(isolated(compute_constants, single, doing=f"folding a constant {node.op} node"))
    except RunError:
        return None
    return [_storable(next(results)) if value.name else None for value in copy.outputs]


def _storable(result: Array) -> Array | Tensor:
    is_plain = dtype_name(result.dtype) in NATIVE or dtype_name(result.dtype) == "string"
    return result if is_plain else ProtoTensor(from_array(result), None)
