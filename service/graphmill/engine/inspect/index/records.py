"""The index as it is stored. Graphs, nodes and values refer to each other by their place in its lists."""

from pathlib import Path
from typing import Any, Literal, TypedDict

from pydantic_core import from_json, to_json

ValueKind = Literal["computed", "input", "constant", "variable"]


class ValueEntry(TypedDict):
    name: str
    kind: ValueKind
    dtype: str | None
    shape: list[int | str | None] | None
    producer: int | None
    """None for ONNX's inputs and initializers."""
    port: int
    marks: dict[str, Any]


class NodeEntry(TypedDict):
    name: str
    op: str
    """With its domain in front, for an ONNX op that is not standard."""
    graph: int
    is_task: bool
    attrs: dict[str, str]
    """In brief."""
    marks: dict[str, Any]
    inputs: list[int | None]
    """Values. None is an unconnected port."""
    outputs: list[int]
    after: list[int]
    """Control predecessors."""
    leaders: list[int]
    """All that must finish first in its own graph: by data or control edge, or because its subgraphs read them."""
    subgraphs: dict[str, int]


class GraphEntry(TypedDict):
    name: str
    owner: int | None
    nodes: list[int]
    """A run of consecutive numbers, in a runnable order."""
    inputs: list[int]
    outputs: list[int]
    after: list[int]
    """Nodes that it waits for besides its outputs."""


class Index(TypedDict):
    format: str
    dialect: str
    graphs: list[GraphEntry]
    """The main graph first, and each before those in it."""
    nodes: list[NodeEntry]
    values: list[ValueEntry]
    starts: dict[str, list[int]]
    """For each input of the main graph, the nodes that an order of the inputs moves."""


def save_index(index: Index, path: Path) -> None:
    path.write_bytes(to_json(index))


def load_index(path: Path) -> Index:
    index: Index = from_json(path.read_bytes())
    return index
