"""Reads the `ge_onnx_*.pbtxt` files of Huawei's Graph Engine, which have ONNX's form but not its ops."""

import json
import re
from typing import Any

from graphmill.engine.formats.dumps.ge import Record, node_record, set_streams
from graphmill.engine.formats.dumps.message import Message, plain, read_message, reading
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.formats.graph_json.values import dtype_named
from graphmill.engine.ir import Model
from graphmill.engine.job import JobFiles, Limits

_DESCRIPTOR = re.compile(r"output_desc(?:_(\w+))?:(\d{1,5})")
_LISTS = {"INTS": "ints", "FLOATS": "floats", "STRINGS": "strings"}
_ZEROS = {"INT": 0, "FLOAT": 0.0, "STRING": ""}


def load(files: JobFiles, limits: Limits) -> Model:
    model = read_message(files.model)
    with reading(model, "the GE model"):
        if "graph" not in model:
            raise ValueError("it has no graph")
        return from_document(_graph_record(model.child("graph")) | {"dialect": "ge"}, limits)


def _graph_record(graph: Message) -> Record:
    with reading(graph, "graph"):
        nodes = [_node_record(node) for node in graph.children("node")]
        streams = [node["attrs"].pop("stream_id", None) for node in nodes]
        set_streams(nodes, [stream if isinstance(stream, int) else None for stream in streams])
        return {"name": graph.text("name"), "nodes": nodes}


def _node_record(node: Message) -> Record:
    with reading(node, "node"):
        given = {attribute.text("name"): attribute for attribute in node.children("attribute")}
        bodies = {name: _graph_record(given.pop(name).child("g")) for name in list(given) if "g" in given[name]}
        attrs = {name: _attribute(attribute) for name, attribute in given.items()}
        outputs = _take_outputs(attrs, node.texts("output"))
        op = node.text("op_type").removeprefix("ge:")
        record = node_record(node.text("name"), op, node.texts("input"), outputs, attrs)
        if op == "subgraph":  # the file does not say whose it is, so it stays a node of its own
            record["outputs"] = []
        return record | {"subgraphs": bodies}


def _attribute(attribute: Message) -> Any:
    kind = str(attribute.fields.get("type", [""])[-1])
    for field in ("ints", "floats", "strings"):
        if field in attribute or _LISTS.get(kind) == field:
            return [plain(item) for item in attribute.fields.get(field, [])]
    content = attribute.plain("name", "type", "doc_string")
    return next((content[field] for field in "ifs" if field in content), content or _ZEROS.get(kind))


def _take_outputs(attrs: Record, listed: list[str]) -> list[Record]:
    """Moves the descriptors out of the attributes. A port is its suffix, as only those with readers are listed."""
    ports: dict[int, Record] = {}
    for name in list(attrs):
        if match := _DESCRIPTOR.fullmatch(name):
            field, item = match[1], attrs.pop(name)
            ports.setdefault(int(match[2]), {}).update({field: item} if field else _packed(item))
    for text in listed:
        if match := re.search(r":(\d{1,5})$", text):
            ports.setdefault(int(match[1]), {})
    return [_output(ports.get(port, {})) for port in range(max(ports, default=-1) + 1)]


def _packed(text: Any) -> Record:
    """From 20 ports on, each port's descriptor is one JSON object."""
    try:
        fields = json.loads(text)
        return {re.sub(r"^output_desc_|:\d+$", "", name): item for name, item in fields.items()}
    except (TypeError, AttributeError, ValueError, RecursionError):
        raise ValueError("an output descriptor is not a JSON object") from None


def _output(fields: Record) -> Record:
    dtype, shape = fields.pop("dtype", None), fields.pop("shape", None)
    attrs = {name.removeprefix("attr_"): item for name, item in fields.items()}
    return {"dtype": dtype_named(dtype) if isinstance(dtype, str) else None, "shape": shape, "attrs": attrs}
