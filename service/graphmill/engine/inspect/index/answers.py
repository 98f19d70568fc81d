"""The objects that queries return, and the stored list in which a constant is looked up."""

from typing import Any, Literal

from graphmill.engine.dag.frozen import TensorKind
from graphmill.engine.errors import GraphmillError
from graphmill.engine.report.base import ReportModel

LISTED_VALUES = 64


class TensorDetail(ReportModel):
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


class Output(TensorDetail):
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
    inputs: list[TensorDetail | None]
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
    inputs: list[TensorDetail]
    outputs: list[TensorDetail]
    variables: list[TensorDetail]


class UnknownConstantError(GraphmillError):
    """A query names a constant that the graph does not have."""

    code = "not_found"


class Statistics(ReportModel):
    """How the elements of a large constant are spread. Complex numbers count by their magnitude."""

    min: float | None
    max: float | None
    """The range of the finite elements. Null if there are none."""
    zero_share: float
    """The share of the elements that are zero, from 0 to 1."""
    nans: int
    infinities: int
    histogram: list[int]
    """The number of finite elements in bins of equal width from `min` to `max`, or of each of a few integers."""


class Constant(ReportModel):
    """A stored tensor: an initializer, the default of an input, or the output of a constant node."""

    name: str
    dtype: str | None
    shape: list[int | str | None] | None
    elements: int | None
    readers: list[str]
    values: list[str] = []
    """The first 64 elements in row-major order. They are text, since JSON has no NaN and no exact large integers."""
    statistics: Statistics | None = None
    """Given for numbers, if there are more than `values` holds."""
    unavailable: str | None = None
    """Why there are no values."""


class ListedConstant(ReportModel):
    constant: Constant
    producer: str | None
    is_complete: bool
    """False for a large constant, whose elements are read only when somebody asks for them."""


class ConstantList(ReportModel):
    """Every constant of a graph. Those of the main graph come first."""

    items: list[ListedConstant]

    def position_of(self, name: str, reader: str | None = None) -> int:
        """Finds a constant by its name or its node's. Two subgraphs may use one name, and `reader` tells them apart."""
        for position, item in enumerate(self.items):
            if name in (item.constant.name, item.producer) and (reader is None or reader in item.constant.readers):
                return position
        read_by = "" if reader is None else f" that node {reader!r} reads"
        raise UnknownConstantError(f"the graph has no constant {name!r}{read_by}")
