"""What queries answer with."""

from typing import Any, Literal

from graphmill.engine.inspect.index.records import ValueKind
from graphmill.engine.report.base import ReportModel


class Tensor(ReportModel):
    """A value between nodes."""

    name: str
    kind: ValueKind
    dtype: str | None
    shape: list[int | str | None] | None
    """A dim is a size, a symbol or null. A shape of null is an unknown rank."""
    producer: str | None
    """The node that gives it. ONNX's inputs and initializers have none."""
    port: int
    marks: dict[str, Any]


class Output(Tensor):
    """A node's output."""

    readers: list[str]
    is_graph_output: bool


class NodeBrief(ReportModel):
    """A node, and where it is."""

    name: str
    op: str
    owner: str | None
    """The node in whose subgraph it is."""


class NodeDetail(NodeBrief):
    """A node with its neighbours."""

    attrs: dict[str, str]
    """Shortened for display."""
    marks: dict[str, Any]
    inputs: list[Tensor | None]
    """By port. An unconnected one is null."""
    outputs: list[Output]
    after: list[str]
    """Control predecessors."""
    before: list[str]
    """Control successors."""
    subgraphs: dict[str, int]
    """How many nodes each has."""


class Edge(ReportModel):
    """An edge between two nodes. A control edge has no ports."""

    kind: Literal["data", "control"]
    source: str
    source_port: int | None = None
    target: str
    target_port: int | None = None


class Summary(ReportModel):
    """A graph at a glance. Counts include subgraphs."""

    name: str
    format: str
    dialect: str
    nodes: int
    data_edges: int
    control_edges: int
    subgraphs: int
    depth: int
    """Nodes on the longest path of the main graph."""
    ops: dict[str, int]
    inputs: list[Tensor]
    outputs: list[Tensor]
    variables: list[Tensor]
