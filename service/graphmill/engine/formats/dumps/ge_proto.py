"""Reads the `ge_proto_*.txt` files of Huawei's Graph Engine."""

from typing import Any

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.formats.dumps.ge_shared import Record, node_record, set_streams
from graphmill.engine.formats.dumps.protobuf_text import TextMessage, locate_errors, read_message, to_plain
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.formats.graph_json.values import bytes_record, read_type
from graphmill.engine.ir import Model
from graphmill.engine.ir.dtypes import dtype_named
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.ops import Trait, op_info


def load(files: JobFiles, limits: Limits) -> Model:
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
        set_streams(nodes, [op.last("stream_id", 0) for op in entries])
        attrs = _attributes(graph) | ({"_inputs": graph.texts("input")} if "input" in graph else {})
        return {"name": graph.text("name"), "attrs": attrs, "nodes": nodes, "outputs": graph.texts("output")}


def _node_record(op: TextMessage, unclaimed: dict[str, TextMessage], nesting: int) -> Record:
    with locate_errors(op, "op"):
        attrs, outputs = _attributes(op), [_descriptor(desc) for desc in op.children("output_desc")]
        if "input_desc" in op:
            attrs["_input_desc"] = [_descriptor(desc) for desc in op.children("input_desc")]
        record = node_record(op.text("name"), op.text("type"), op.texts("input"), outputs, attrs)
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
    for kind, items in value.fields.items():
        if kind == "list":
            listed = value.child(kind).fields
            return [_item(inner, item) for inner in listed if inner != "val_type" for item in listed[inner]]
        if kind in ("list_list_int", "list_list_float"):
            rows = [row for rows in value.child(kind).fields.values() for row in rows if isinstance(row, TextMessage)]
            return [[to_plain(item) for items in row.fields.values() for item in items] for row in rows]
        return _item(kind, items[-1]) if items else None
    return None


def _item(kind: str, item: Any) -> Any:
    if kind == "f" and isinstance(item, int):
        return float(item)
    return {kind: to_plain(item)} if isinstance(item, TextMessage) else to_plain(item)
