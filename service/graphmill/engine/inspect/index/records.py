"""The stored form of the index. Graphs, nodes and values refer to each other by their positions in its lists."""

from pathlib import Path
from typing import Any, TypedDict

from pydantic_core import from_json

from graphmill.engine.dag.frozen import TensorKind


class ValueEntry(TypedDict):
    name: str
    kind: TensorKind
    dtype: str | None
    shape: list[int | str | None] | None
    producer: int | None
    """None for ONNX's inputs and initializers."""
    port: int
    marks: dict[str, Any]


class NodeEntry(TypedDict):
    name: str
    op: str
    """The op's name. An ONNX op outside the standard domain has its domain as a prefix."""
    graph: int
    is_task: bool
    attrs: dict[str, str]
    """The attributes as text, shortened for display."""
    marks: dict[str, Any]
    inputs: list[int | None]
    """The value that each port reads, or None for an unconnected port."""
    outputs: list[int]
    after: list[int]
    """Control predecessors."""
    predecessors: list[int]
    """All predecessors in the same graph: by data edge, by control edge, or through a subgraph's captures."""
    subgraphs: dict[str, int]


class GraphEntry(TypedDict):
    name: str
    owner: int | None
    nodes: list[int]
    """The graph's nodes, which have consecutive numbers in topological order."""
    inputs: list[int]
    outputs: list[int]
    after: list[int]
    """The nodes that must run before the graph ends, besides the producers of its outputs."""


class Index(TypedDict):
    format: str
    dialect: str
    graphs: list[GraphEntry]
    """The main graph comes first, and each graph comes before its subgraphs."""
    nodes: list[NodeEntry]
    values: list[ValueEntry]
    starts: dict[str, list[int]]
    """For each input of the main graph, the nodes that move when a query sets the order of the inputs."""
    reported_ops: dict[str, int]
    """The ops as a report counts them."""


def load_index(path: Path) -> Index:
    index: Index = from_json(path.read_bytes())
    return index
