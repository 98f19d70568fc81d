"""Builds the index of a model."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from reprlib import Repr
from typing import Any

from pydantic_core import to_json

from graphmill.engine.formats import load_model
from graphmill.engine.formats.detect import detect_format
from graphmill.engine.inspect.index.records import GraphEntry, Index, NodeEntry, ValueEntry
from graphmill.engine.ir import Graph, Model, Node, NodeMarks, TensorType, Value, ValueMarks
from graphmill.engine.ir.model import count_ops
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.ops.effects import is_task
from graphmill.engine.plan.tasks import input_nodes, value_kind
from graphmill.engine.shapes.planning import planning_types

_BRIEF = Repr()
_BRIEF.maxlist = _BRIEF.maxtuple = 12
_BRIEF.maxlevel, _BRIEF.maxother, _BRIEF.maxstring = 2, 80, 80
_BRIEF_TEXT = 200
_UNMARKED = (NodeMarks(), ValueMarks())


def write_index(files: JobFiles, out: Path, limits: Limits, format: str | None = None) -> None:
    out.write_bytes(to_json(read_index(files, limits, format)))


def read_index(files: JobFiles, limits: Limits | None = None, format: str | None = None) -> Index:
    """Reads a graph file and returns its index."""
    format = format or detect_format(files.model)
    model = load_model(files, limits, format)
    types = planning_types(model)
    numbering = _Numbering(model, types)
    return {
        "format": format,
        "dialect": model.dialect,
        "graphs": [numbering.graph(graph) for graph in numbering.graphs],
        "nodes": [numbering.node(node) for node in numbering.nodes],
        "values": [numbering.value(value, type) for value, type in types.items()],
        "starts": {name: [numbering.nodes[n] for n in found] for name, found in input_nodes(model.graph).items()},
        "reported_ops": dict(sorted(count_ops(model).items())),
    }


class _Numbering:
    """Numbers a model's graphs, nodes and values, and makes the index entry of each."""

    def __init__(self, model: Model, types: Mapping[Value, TensorType]) -> None:
        self.model = model
        self.graphs = {graph: number for number, graph in enumerate(model.graph.graphs())}
        self.nodes = {node: number for number, node in enumerate(model.graph.all_nodes())}
        self.values = {value: number for number, value in enumerate(types)}

    def graph(self, graph: Graph) -> GraphEntry:
        given = [value for node in graph.nodes if has_trait(node, Trait.INPUT) for value in node.outputs]
        returned = [
            value
            for node in graph.nodes
            if node.is_op("NetOutput", domain=self.model.dialect)
            for value in node.reads()
        ]
        return {
            "name": graph.name,
            "owner": None if graph.parent is None else self.nodes[graph.parent],
            "nodes": [self.nodes[node] for node in graph.nodes],
            "inputs": [self.values[value] for value in (*graph.inputs, *given)],
            "outputs": [self.values[value] for value in graph.sink.reads() or returned],
            "after": [self.nodes[node] for node in graph.sink.control_predecessors],
        }

    def node(self, node: Node) -> NodeEntry:
        assert node.graph is not None
        return {
            "name": node.name,
            "op": self.model.op_name(node.domain, node.op),
            "graph": self.graphs[node.graph],
            "is_task": is_task(node),
            "attrs": {name: _shortened(item) for name, item in node.attrs.items()},
            "marks": _marks(node.marks),
            "inputs": [self.values.get(value) for value in node.inputs],
            "outputs": [self.values[value] for value in node.outputs],
            "after": [self.nodes[predecessor] for predecessor in node.control_predecessors],
            "predecessors": [self.nodes[predecessor] for predecessor in node.predecessors()],
            "subgraphs": {name: self.graphs[subgraph] for name, subgraph in node.subgraphs.items()},
        }

    def value(self, value: Value, type: TensorType) -> ValueEntry:
        return {
            "name": value.name,
            "kind": value_kind(value),
            "dtype": type.dtype,
            "shape": None if type.shape is None else list(type.shape),
            "producer": None if value.producer is None else self.nodes[value.producer],
            "port": value.port,
            "marks": _marks(value.marks),
        }


def _marks(marks: NodeMarks | ValueMarks) -> dict[str, Any]:
    if marks in _UNMARKED:
        return {}
    given = ((field.name, getattr(marks, field.name)) for field in fields(marks))
    return {name: mark for name, mark in given if mark is not None and mark is not False}


def _shortened(item: Any) -> str:
    if isinstance(item, bytes):
        item = item[: _BRIEF_TEXT + 1].decode(errors="replace")
    if not isinstance(item, str):
        return _BRIEF.repr(item)
    return item if len(item) <= _BRIEF_TEXT else item[:_BRIEF_TEXT] + "..."
