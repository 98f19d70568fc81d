"""Reads the two kinds of dump of Huawei's Graph Engine.

`ge_proto_*.txt` has GE's own structure. `ge_onnx_*.pbtxt` has ONNX's structure, but GE's ops.
"""

import json
import re
from typing import Any

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.formats.dumps.protobuf_text import (
    Record,
    TextMessage,
    locate_errors,
    read_attribute,
    read_message,
    to_plain,
)
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.formats.graph_json.values import bytes_record, read_type
from graphmill.engine.ir import Model
from graphmill.engine.ir.dtypes import dtype_named
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.ops import Trait, op_info

_DESCRIPTOR = re.compile(r"output_desc(?:_(\w+))?:(\d{1,5})")
_LISTS = {"INTS": "ints", "FLOATS": "floats", "STRINGS": "strings"}
_ZEROS = {"INT": 0, "FLOAT": 0.0, "STRING": ""}


def load_proto(files: JobFiles, limits: Limits) -> Model:
    model = read_message(files.model)
    with locate_errors(model, "the GE model"):
        if not (graphs := model.children("graph")):
            raise ValueError("it has no graph")
        unclaimed = {graph.text("name"): graph for graph in graphs[1:]}
        if len(unclaimed) < len(graphs) - 1:
            raise ValueError("two of its subgraphs have the same name")
        attrs = _attributes(model) | model.to_plain("graph", "attr")
    root = _graph_record(graphs[0], unclaimed, limits.nesting)
    for name, graph in unclaimed.items():
        raise InvalidGraphError(f"line {graph.line}: no op names graph {name!r} as its subgraph")
    if attrs:
        root["attrs"]["_model"] = attrs
    return from_document(root | {"dialect": "ge"}, limits)


def _graph_record(graph: TextMessage, unclaimed: dict[str, TextMessage], nesting: int) -> Record:
    """Returns the graph JSON record of a graph. Its subgraphs are taken out of `unclaimed`."""
    with locate_errors(graph, "graph"):
        entries = graph.children("op")
        nodes = [_node_record(op, unclaimed, nesting) for op in entries]
        _set_streams(nodes, [op.last("stream_id", 0) for op in entries])
        attrs = _attributes(graph) | ({"_inputs": graph.texts("input")} if "input" in graph else {})
        return {"name": graph.text("name"), "attrs": attrs, "nodes": nodes, "outputs": graph.texts("output")}


def _node_record(op: TextMessage, unclaimed: dict[str, TextMessage], nesting: int) -> Record:
    with locate_errors(op, "op"):
        attrs, outputs = _attributes(op), [_descriptor(desc) for desc in op.children("output_desc")]
        if "input_desc" in op:
            attrs["_input_desc"] = [_descriptor(desc) for desc in op.children("input_desc")]
        record = _with_marks(op.text("name"), op.text("type"), op.texts("input"), outputs, attrs)
        if Trait.CONSTANT in op_info(record["op"], "ge").traits and "value" in attrs and len(outputs) <= 1:
            _move_weight(op.entries("attr")["value"].child("t"), record)
        for name in filter(None, op.texts("subgraph_name")):
            if name not in unclaimed:
                raise ValueError(f"its subgraph {name!r} is not in the file, or belongs to another op")
            if nesting == 0:
                raise LimitExceededError(f"node {record['name']!r}: subgraphs are nested too deep")
            record.setdefault("subgraphs", {})[name] = _graph_record(unclaimed.pop(name), unclaimed, nesting - 1)
        return record


def _move_weight(tensor: TextMessage, record: Record) -> None:
    """Turns a Const's tensor attribute into its value.

    Dumps often omit the data. The attribute then stays, and the Const has no value.
    """
    described, data = _descriptor(tensor.child("desc")), tensor.last("data", b"")
    output = record["outputs"][0] if "outputs" in record else described
    type = read_type(output["dtype"], output["shape"])
    if data and len(data) == type.nbytes and output["dtype"] == described["dtype"]:
        record |= {"outputs": [output], "value": bytes_record(data, type)}
        del record["attrs"]["value"]


def _descriptor(desc: TextMessage) -> Record:
    dtype = desc.fields.get("dtype", [""])[-1]
    return {
        "dtype": dtype_named(dtype) if isinstance(dtype, str) else None,
        "shape": desc.child("shape").all("dim", int) if "shape" in desc or dtype else None,
        "attrs": desc.to_plain("dtype", "shape", "attr") | _attributes(desc),
    }


def _attributes(owner: TextMessage) -> Record:
    return {key: _attribute(value) for key, value in owner.entries("attr").items()}


def _attribute(value: TextMessage) -> Any:
    if (kind := next(iter(value.fields), None)) in ("list_list_int", "list_list_float"):
        rows = [row for rows in value.child(kind).fields.values() for row in rows if isinstance(row, TextMessage)]
        return [[to_plain(item) for items in row.fields.values() for item in items] for row in rows]
    return read_attribute(value)


def load_onnx(files: JobFiles, limits: Limits) -> Model:
    model = read_message(files.model)
    with locate_errors(model, "the GE model"):
        if "graph" not in model:
            raise ValueError("it has no graph")
        return from_document(_onnx_graph_record(model.child("graph")) | {"dialect": "ge"}, limits)


def _onnx_graph_record(graph: TextMessage) -> Record:
    with locate_errors(graph, "graph"):
        nodes = [_onnx_node_record(node) for node in graph.children("node")]
        streams = [node["attrs"].pop("stream_id", None) for node in nodes]
        _set_streams(nodes, [stream if isinstance(stream, int) else None for stream in streams])
        return {"name": graph.text("name"), "nodes": nodes}


def _onnx_node_record(node: TextMessage) -> Record:
    with locate_errors(node, "node"):
        given = {attribute.text("name"): attribute for attribute in node.children("attribute")}
        bodies = {name: _onnx_graph_record(given.pop(name).child("g")) for name in list(given) if "g" in given[name]}
        attrs = {name: _onnx_attribute(attribute) for name, attribute in given.items()}
        outputs = _take_outputs(attrs, node.texts("output"))
        op = node.text("op_type").removeprefix("ge:")
        record = _with_marks(node.text("name"), op, node.texts("input"), outputs, attrs)
        if op == "subgraph":  # the file does not name the subgraph's owner, so it stays a separate node
            record["outputs"] = []
        return record | {"subgraphs": bodies}


def _onnx_attribute(attribute: TextMessage) -> Any:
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


def _with_marks(name: str, op: str, inputs: list[str], outputs: list[Record], attrs: Record) -> Record:
    """Returns the graph JSON record of a GE node. GE writes a control input as `node:-1`."""
    if not name or not op:
        raise ValueError("it needs a name and a type")
    data = [text for text in inputs if not text.endswith(":-1")]
    record = {
        "name": name,
        "op": op,
        "inputs": data if any(data) else [],
        "after": [text.removesuffix(":-1") for text in inputs if text.endswith(":-1")],
        "attrs": attrs,
        "stream_label": attrs.get("_user_stream_label") or attrs.get("_stream_label") or None,
        "stage": _index(attrs.get("_stage_level")),
        "force_dynamic": bool(attrs.get("_force_unknown_shape")),
    }
    if outputs:
        record["outputs"] = [
            output | _output_marks((attrs if port == 0 else {}) | output.get("attrs", {}), record["inputs"])
            for port, output in enumerate(outputs)
        ]
    return record


def _set_streams(nodes: list[Record], streams: list[int | None]) -> None:
    """Sets each node's stream. Dumps omit zeros, so a missing id means stream 0 only if some node has an id."""
    if any(streams):
        for node, stream in zip(nodes, streams, strict=True):
            node["stream_id"] = _index(stream or 0)


def _output_marks(attrs: Record, inputs: Any) -> Record:
    port = _index(attrs.get("_inplace_support_input_index"))
    connected = port is not None and port < len(inputs) and inputs[port]
    return {"assign_var_name": attrs.get("_assign_var_name"), "inplace_input": port if connected else None}


def _index(item: Any) -> int | None:
    return item if isinstance(item, int) and item >= 0 else None
