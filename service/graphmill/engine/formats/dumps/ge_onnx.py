"""Reads the `ge_onnx_*.pbtxt` files of Huawei's Graph Engine. They use ONNX's file structure, but GE's ops."""

import json
import re
from typing import Any

from graphmill.engine.formats.dumps.ge_shared import Record, node_record, set_streams
from graphmill.engine.formats.dumps.protobuf_text import TextMessage, locate_errors, read_message, to_plain
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.ir import Model
from graphmill.engine.ir.dtypes import dtype_named
from graphmill.engine.job import JobFiles, Limits

_DESCRIPTOR = re.compile(r"output_desc(?:_(\w+))?:(\d{1,5})")
_LISTS = {"INTS": "ints", "FLOATS": "floats", "STRINGS": "strings"}
_ZEROS = {"INT": 0, "FLOAT": 0.0, "STRING": ""}


def load(files: JobFiles, limits: Limits) -> Model:
    model = read_message(files.model)
    with locate_errors(model, "the GE model"):
        if "graph" not in model:
            raise ValueError("it has no graph")
        return from_document(_graph_record(model.child("graph")) | {"dialect": "ge"}, limits)


def _graph_record(graph: TextMessage) -> Record:
    with locate_errors(graph, "graph"):
        nodes = [_node_record(node) for node in graph.children("node")]
        streams = [node["attrs"].pop("stream_id", None) for node in nodes]
        set_streams(nodes, [stream if isinstance(stream, int) else None for stream in streams])
        return {"name": graph.text("name"), "nodes": nodes}


def _node_record(node: TextMessage) -> Record:
    with locate_errors(node, "node"):
        given = {attribute.text("name"): attribute for attribute in node.children("attribute")}
        bodies = {name: _graph_record(given.pop(name).child("g")) for name in list(given) if "g" in given[name]}
        attrs = {name: _attribute(attribute) for name, attribute in given.items()}
        outputs = _take_outputs(attrs, node.texts("output"))
        op = node.text("op_type").removeprefix("ge:")
        record = node_record(node.text("name"), op, node.texts("input"), outputs, attrs)
        if op == "subgraph":  # the file does not name the subgraph's owner, so it stays a separate node
            record["outputs"] = []
        return record | {"subgraphs": bodies}


def _attribute(attribute: TextMessage) -> Any:
    kind = str(attribute.fields.get("type", [""])[-1])
    for field in ("ints", "floats", "strings"):
        if field in attribute or _LISTS.get(kind) == field:
            return [to_plain(item) for item in attribute.fields.get(field, [])]
    content = attribute.to_plain("name", "type", "doc_string")
    return next((content[field] for field in "ifs" if field in content), content or _ZEROS.get(kind))


def _take_outputs(attrs: Record, listed: list[str]) -> list[Record]:
    """Removes the output descriptors from `attrs`, and returns a record for each output port.

    A node lists only the outputs that have readers, so a port's number comes from the suffix of its name.
    """
    ports: dict[int, Record] = {}
    for name in list(attrs):
        if match := _DESCRIPTOR.fullmatch(name):
            field, item = match[1], attrs.pop(name)
            ports.setdefault(int(match[2]), {}).update({field: item} if field else _unpack_descriptor(item))
    for text in listed:
        if match := re.search(r":(\d{1,5})$", text):
            ports.setdefault(int(match[1]), {})
    return [_output(ports.get(port, {})) for port in range(max(ports, default=-1) + 1)]


def _unpack_descriptor(text: Any) -> Record:
    """Returns the fields of a descriptor in JSON text, which GE writes for nodes with 20 or more ports."""
    try:
        fields = json.loads(text)
        return {re.sub(r"^output_desc_|:\d+$", "", name): item for name, item in fields.items()}
    except (TypeError, AttributeError, ValueError, RecursionError):
        raise ValueError("an output descriptor is not a JSON object") from None


def _output(fields: Record) -> Record:
    dtype, shape = fields.pop("dtype", None), fields.pop("shape", None)
    attrs = {name.removeprefix("attr_"): item for name, item in fields.items()}
    return {"dtype": dtype_named(dtype) if isinstance(dtype, str) else None, "shape": shape, "attrs": attrs}
