"""Writes graph JSON with one node on each line, so that results can be compared and searched as text."""

from operator import attrgetter
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from graphmill.engine.formats.graph_json.builder import implied_targets
from graphmill.engine.formats.graph_json.values import tensor_record
from graphmill.engine.ir import Graph, Model, Node, NodeMarks, Value
from graphmill.engine.ops import Trait, has_trait

Record = dict[str, Any]
_MARKS_OF = attrgetter(*NodeMarks.__slots__)


def save(model: Model, path: Path) -> list[Path]:
    head = to_document(model)
    nodes = b",\n".join(_encode(node) for node in head.pop("nodes"))
    path.write_bytes(_encode(head)[:-1] + b',"nodes":[\n' + nodes + b"\n]}\n")
    return [path]


def to_document(model: Model) -> Record:
    return {"dialect": model.dialect, **_graph_record(model.graph)}


def _encode(record: Record) -> bytes:
    return to_json(record, inf_nan_mode="strings")


def _graph_record(graph: Graph) -> Record:
    record: Record = {"name": graph.name, "attrs": graph.source}
    control_targets = list(graph.sink.control_predecessors)
    if graph.parent is None or (graph.outputs, control_targets) != implied_targets(graph):
        # A bare name among the outputs would mean port 0 of a node that has one.
        named = {node: None for node in control_targets if not node.outputs or has_trait(node, Trait.NO_OUTPUTS)}
        record["outputs"] = [*map(_reference, graph.outputs), *map(_node_reference, named)]
        record["after"] = [_node_reference(node) for node in control_targets if node not in named]
    return {key: item for key, item in record.items() if item} | {"nodes": [_node_record(n) for n in graph.nodes]}


def _node_record(node: Node) -> Record:
    record: Record = {"name": node.name, "op": node.op}
    if node.inputs:
        record["inputs"] = list(map(_reference, node.inputs))
    if node.control_predecessors:
        record["after"] = [_node_reference(predecessor) for predecessor in node.control_predecessors]
    outputs = list(map(_output_record, node.outputs))
    if any(outputs) or len(outputs) != (0 if has_trait(node, Trait.NO_OUTPUTS) else 1):
        record["outputs"] = outputs
    if node.outputs and node.output.const is not None:
        record["value"] = tensor_record(node.output.const)
    for key, mark in zip(NodeMarks.__slots__, _MARKS_OF(node.marks), strict=False):
        if mark is not None and mark is not False:
            record[key] = mark
    if node.attrs:
        record["attrs"] = node.attrs
    if node.subgraphs:
        record["subgraphs"] = {name: _graph_record(subgraph) for name, subgraph in node.subgraphs.items()}
    return record


def _output_record(value: Value) -> Record:
    type = value.type if value.const is None else value.const.type
    record: Record = {}
    if type.dtype is not None:
        record["dtype"] = type.dtype
    if type.shape is not None:
        record["shape"] = [-1 if dim is None else dim for dim in type.shape] if None in type.shape else list(type.shape)
    if value.marks.assign_var_name is not None:
        record["assign_var_name"] = value.marks.assign_var_name
    if value.marks.inplace_input is not None:
        record["inplace_input"] = value.marks.inplace_input
    if value.source:
        record["attrs"] = value.source
    return record


def _reference(value: Value) -> str:
    return "" if value.producer is None else f"{value.producer.name}:{value.port}"


def _node_reference(node: Node) -> str:
    """Returns the text that refers to a node. A name that looks like `node:port` gets `:0`, to avoid ambiguity."""
    _, colon, suffix = node.name.rpartition(":")
    return f"{node.name}:0" if colon and suffix.isdigit() else node.name
