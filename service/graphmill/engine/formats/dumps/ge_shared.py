"""The parts that GE's two dump formats share: the syntax of inputs, and the attributes that become marks."""

from typing import Any

Record = dict[str, Any]


def node_record(name: str, op: str, inputs: list[str], outputs: list[Record], attrs: Record) -> Record:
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


def set_streams(nodes: list[Record], streams: list[int | None]) -> None:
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
