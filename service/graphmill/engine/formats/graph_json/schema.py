"""The records of graph JSON, from which its JSON Schema is generated. Importing this loads no model library."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict


def _whole(item: object) -> object:
    """Converts a float such as 2.0 to an int, because JSON Schema counts it as an integer."""
    return int(item) if isinstance(item, float) and item.is_integer() else item


_CONFIG = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True, defer_build=True)
_Name = Annotated[str, Field(min_length=1)]
_Count = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_whole)]
Dim = Annotated[int, Field(ge=-2, lt=2**63), BeforeValidator(_whole)] | str | None


@with_config(_CONFIG)
class OutputRecord(TypedDict, total=False):
    """One output port of a node."""

    dtype: str | None
    """A numpy name such as `float32`, or `string`."""
    shape: list[Dim] | None
    """A dim of -1 or null is unknown, and a string is a symbol. No shape, or `[-2]`, is an unknown rank."""
    assign_var_name: str | None
    """The variable that this output is written straight into."""
    inplace_input: _Count | None
    """The input port whose buffer this output may reuse."""
    attrs: dict[str, Any] | None


@with_config(_CONFIG)
class NodeRecord(TypedDict):
    """An operation, an input, a constant or a variable."""

    name: _Name
    op: _Name
    inputs: NotRequired[list[str] | None]
    """`node:port`, or `node` for port 0. An empty string is an unconnected port."""
    after: NotRequired[list[str] | None]
    """Nodes that must finish first."""
    outputs: NotRequired[list[OutputRecord] | None]
    value: NotRequired[Any]
    """A Const's elements: a list, one element that fills the shape, or `{"base64": little-endian bytes}`."""
    attrs: NotRequired[dict[str, Any] | None]
    engine: NotRequired[str | None]
    stream_label: NotRequired[str | None]
    stream_id: NotRequired[_Count | None]
    stage: NotRequired[_Count | None]
    cost_us: NotRequired[Annotated[float, Field(ge=0, allow_inf_nan=False)] | None]
    force_dynamic: NotRequired[bool | None]
    """If true, the node counts as dynamic when the graph is partitioned by shape."""
    subgraphs: NotRequired["dict[str, GraphRecord] | None"]


@with_config(_CONFIG)
class GraphRecord(TypedDict):
    """A graph with data and control edges. Its nodes may come in any order."""

    nodes: list[NodeRecord]
    name: NotRequired[str | None]
    dialect: NotRequired[Literal["graph", "ge", "tensorflow"] | None]
    """The framework that defines the ops. It is read only from the outermost graph, and defaults to `graph`."""
    outputs: NotRequired[list[str] | None]
    """Values, or nodes without output ports. By default, every node without successors is an output."""
    after: NotRequired[list[str] | None]
    """Nodes that must have run when the graph ends, though no output needs them."""
    attrs: NotRequired[dict[str, Any] | None]


GRAPH = TypeAdapter(GraphRecord)


def json_schema() -> dict[str, Any]:
    schema = GRAPH.json_schema()
    schema["$defs"]["GraphRecord"]["properties"]["$schema"] = {"type": "string"}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "graphmill graph JSON", **schema}
