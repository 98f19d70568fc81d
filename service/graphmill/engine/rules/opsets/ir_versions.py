"""Lowers a model's IR version: finds what the older file format cannot hold, and drops the records that it lacks."""

from collections.abc import Iterator
from typing import Any

from onnx import FunctionProto

from graphmill.engine.formats.onnx.tensors import SparseTensor
from graphmill.engine.ir import Model, Node
from graphmill.engine.shapes import dtype_of

OLDEST_IR_VERSION = 4
"""Before this version, every initializer is also an input."""
_DTYPES_SINCE = {
    **dict.fromkeys(("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"), 9),
    **dict.fromkeys(("int4", "uint4"), 10),
    "float4_e2m1fn": 11,
    "float8_e8m0fnu": 12,
    **dict.fromkeys(("int2", "uint2"), 13),
    **dict.fromkeys(("float6_e2m3fn", "float6_e3m2fn"), 14),
}
_KINDS_SINCE = {"optional_type": 8, "sparse_tensor_type": 8}
_NOTES_SINCE = {"metadata_props": 10, "configuration": 11, "device_configurations": 11}
"""Fields that do not change what a model computes. The model's own `metadata_props` are in every version."""


def ir_version_of_function(function: FunctionProto) -> int:
    """Returns the oldest IR version that can hold a local function."""
    return 10 if function.overload else 9 if function.attribute_proto else 8


def why_not_at_ir_version(node: Node, model: Model, ir_version: int) -> str | None:
    """Returns why a file of an older IR version cannot hold a node, or None if it can."""
    for feature, since in _features_of(node, model):
        if since > ir_version:
            return f"{feature} needs IR version {since}"
    return None


def _features_of(node: Node, model: Model) -> Iterator[tuple[str, int]]:
    yield "a model whose initializers are not inputs", OLDEST_IR_VERSION
    if (function := model.function_of(node)) is not None:
        yield "a local function that cannot be inlined", ir_version_of_function(function)
    for value in (*node.inputs, *node.outputs):
        if (dtype := dtype_of(value) or value.type.dtype) in _DTYPES_SINCE:
            yield f"the dtype {dtype}", _DTYPES_SINCE[dtype]
        if value.quantization is not None:
            yield "a quantization annotation", 5
        if isinstance(value.default, SparseTensor):
            yield "a sparse initializer", 6
        if value.source is not None and (kind := value.source.type.WhichOneof("value")) in _KINDS_SINCE:
            yield f"the type of {value.name!r}", _KINDS_SINCE[kind]


def set_ir_version(model: Model, ir_version: int) -> None:
    """Sets an older IR version, and drops the notes that it has no place for. Shared records are copied first."""
    fields = [name for name, since in _NOTES_SINCE.items() if since > ir_version]
    model.ir_version = ir_version
    if "configuration" in fields:
        model.source = _without(model.source, ["configuration"])
    for graph in model.graph.graphs():
        holders: list[Any] = [graph, *graph.nodes, *graph.values(), *graph.output_slots]
        for holder in holders:
            holder.source = _without(holder.source, fields)
            if holder is not graph:
                holder.metadata = _without(holder.metadata, fields)
    for key, function in model.functions.items():
        model.functions[key] = _without(function, ["node", *fields, *(["value_info"] if ir_version < 10 else [])])
        model.functions[key].node.extend(_without(record, fields) for record in function.node)


def _without(record: Any, fields: list[str]) -> Any:
    """Returns the record without these fields, as a copy if it has any of them."""
    present = [name for name in fields if getattr(record, name, None)]
    if not present:
        return record
    return type(record)(**{field.name: content for field, content in record.ListFields() if field.name not in present})
