"""Reads a TensorFlow GraphDef, in binary form or in protobuf text."""

from typing import Any

import numpy as np

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.formats.detect import is_binary_graph_def
from graphmill.engine.formats.dumps.graph_def import read_graph_def
from graphmill.engine.formats.dumps.protobuf_text import (
    Record,
    TextMessage,
    attribute_item,
    locate_errors,
    read_attribute,
    read_message,
    to_plain,
)
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.formats.graph_json.values import bytes_record, read_type
from graphmill.engine.ir import Model
from graphmill.engine.ir.dtypes import NATIVE, dtype_named
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.ops import Trait, op_info

_PADDED_ELEMENTS = 2**22
_OUTPUT_DTYPE_KEYS = ("dtype", "DstT", "out_type", "output_type", "Tparams")


def load(files: JobFiles, limits: Limits) -> Model:
    root = read_graph_def(files.model) if is_binary_graph_def(files.model) else read_message(files.model)
    with locate_errors(root, "the GraphDef"):
        nodes = root.children("node")
        if not nodes:
            raise ValueError("it has no nodes")
    records = [_node_record(node) for node in nodes]
    return from_document({"dialect": "tensorflow", "attrs": root.to_plain("node"), "nodes": records}, limits)


def _node_record(node: TextMessage) -> Record:
    with locate_errors(node, "node"):
        name, op, inputs, given = node.text("name"), node.text("op"), node.texts("input"), node.entries("attr")
        if not name or not op:
            raise ValueError("it needs a name and an op")
        if Trait.BACK_EDGE in op_info(op, "tensorflow").traits:
            raise InvalidGraphError(
                f"node {name!r} is a {op}: a TensorFlow 1 while loop is a cycle, which graphmill does not read. "
                "Export the graph with control flow v2, which makes the loop one While node"
            )
        record: Record = {"name": name, "op": op}
        record["inputs"] = [text for text in inputs if not text.startswith("^")]
        record["after"] = [text[1:] for text in inputs if text.startswith("^")]
        if op == "Const" and "value" in given and (constant := _constant(given["value"].child("tensor"))):
            del given["value"]
            record |= constant
        attrs = {key: read_attribute(value, _item) for key, value in given.items()}
        record.setdefault("outputs", _outputs(op, attrs))
        others = node.to_plain("name", "op", "input", "attr")
        return record | {"attrs": attrs | {f"_{field}": item for field, item in others.items()}}


def _item(kind: str, item: Any) -> Any:
    if kind == "type" and isinstance(item, str):
        return dtype_named(item)
    if kind == "shape" and isinstance(item, TextMessage):
        return _shape(item)
    return attribute_item(kind, item)


def _shape(shape: TextMessage) -> list[int] | None:
    return None if shape.last("unknown_rank", False) else [dim.last("size", 0) for dim in shape.children("dim")]


def _outputs(op: str, attrs: Record) -> list[Record] | None:
    """Returns a node's output records, with only the types that the file states.

    Returns None if the count is unknown.
    """
    traits = op_info(op, "tensorflow").traits
    dtype = _output_dtype(op, attrs)
    shapes = attrs.get("_output_shapes")
    if not isinstance(shapes, list) or not shapes:
        # In older graphs an empty `shape` also means that it is unknown.
        shape = attrs.get("shape") or None if traits & {Trait.INPUT, Trait.VARIABLE} else None
        if op != "Cast" and traits.isdisjoint({Trait.SINGLE_OUTPUT, Trait.KEEPS_DTYPE, Trait.RANDOM}):
            return None
        shapes = [shape]
    return [{"dtype": dtype if len(shapes) == 1 else None, "shape": shape} for shape in shapes]


def _output_dtype(op: str, attrs: Record) -> str | None:
    """Returns the dtype of a node's only output, from the attribute in which its op states it."""
    if op == "VarHandleOp" or (op.endswith("VariableOp") and op != "ReadVariableOp"):
        return None  # their `dtype` is that of the variable
    traits = op_info(op, "tensorflow").traits
    if Trait.COMPARISON in traits:
        return "bool"
    keeps_dtype = Trait.KEEPS_DTYPE in traits or op.startswith(("Assign", "Apply"))
    dtype = next((attrs[key] for key in (("T", "dtype") if keeps_dtype else _OUTPUT_DTYPE_KEYS) if key in attrs), None)
    return dtype.removesuffix("_ref") if isinstance(dtype, str) else None


def _constant(tensor: TextMessage) -> Record | None:
    """Returns a Const's output and value records, or None if its tensor must stay an attribute."""
    dtype, shape = dtype_named(str(tensor.fields.get("dtype", [""])[-1])), _shape(tensor.child("tensor_shape"))
    type = read_type(dtype, shape)
    if "dtype" not in tensor or type.elements is None:
        return None
    outputs = [{"dtype": dtype, "shape": shape}]
    if content := tensor.last("tensor_content", b""):
        return {"outputs": outputs, "value": bytes_record(content, type)}
    listed = [to_plain(item) for field, items in tensor.fields.items() if field.endswith("_val") for item in items]
    if dtype not in NATIVE | {"string"} or any(isinstance(item, dict) for item in listed):
        return None
    if dtype == "float16":  # stored as bit patterns
        listed = np.array([int(item) & 0xFFFF for item in listed], "uint16").view("float16").tolist()
    if len(listed) <= 1:
        return {"outputs": outputs, "value": listed[0] if listed else "" if dtype == "string" else 0}
    if type.elements - len(listed) > _PADDED_ELEMENTS:
        return None
    return {"outputs": outputs, "value": listed + listed[-1:] * (type.elements - len(listed))}
