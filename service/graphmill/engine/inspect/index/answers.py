"""The objects that queries return."""

from typing import Any, Literal

from graphmill.engine.dag.frozen import TensorKind
from graphmill.engine.report.base import ReportModel


class Tensor(ReportModel):
    """A value in the graph, with its type."""

    name: str
    kind: TensorKind
    dtype: str | None
    shape: list[int | str | None] | None
    """Each dim is a size, a symbol, or null if it is unknown. The shape is null if the rank is unknown."""
    producer: str | None
    """The node that produces the value. Null for ONNX's inputs and initializers."""
    port: int
    marks: dict[str, Any]


class Output(Tensor):
    """A node's output."""

    readers: list[str]
    is_graph_output: bool


class TensorBrief(ReportModel):
    """A tensor's name, and a node at which to find it."""

    name: str
    kind: TensorKind
    node: str | None
    """The node that computes it. For any other tensor, the first node that reads it, if there is one."""


class NodeBrief(ReportModel):
    """A node's name and op, and its place in the graph."""

    name: str
    op: str
    owner: str | None
    """The node whose subgraph contains this node. Null in the main graph."""


class NodeDetail(NodeBrief):
    """A node with its neighbours."""

    attrs: dict[str, str]
    """The attributes as text, shortened for display."""
    marks: dict[str, Any]
    inputs: list[Tensor | None]
    """The inputs in port order. An unconnected port is null."""
    outputs: list[Output]
    after: list[str]
    """Control predecessors."""
    before: list[str]
    """Control successors."""
    subgraphs: dict[str, int]
    """The number of nodes in each subgraph."""


class Edge(ReportModel):
    """An edge between two nodes. A control edge has no ports."""

    kind: Literal["data", "control"]
    source: str
    source_port: int | None = None
    target: str
    target_port: int | None = None


class Summary(ReportModel):
    """An overview of a graph. The counts include subgraphs."""

    name: str
    format: str
    dialect: str
    nodes: int
    data_edges: int
    control_edges: int
    subgraphs: int
    depth: int
    """The number of nodes on the longest path of the main graph."""
    ops: dict[str, int]
    reported_ops: dict[str, int]
    """The ops as a job's report counts them: a call of a local function as its body, and ONNX's Constant not at all."""
    inputs: list[Tensor]
    outputs: list[Tensor]
    variables: list[Tensor]
