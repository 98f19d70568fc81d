"""The layout as it is served. Importing this loads no model library."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Grouping = Literal["scope", "order", "cluster"]
Kind = Literal["node", "input", "output", "group", "outside"]
Place = tuple[int, int]
"""The index of a view, and of an item in it."""


class _Document(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Item(_Document):
    """A box. `x` and `y` are its centre."""

    kind: Kind
    """`outside` stands for a neighbour in another view."""
    name: str
    label: str = ""
    """The name without the scope that the view is in, where that is shorter."""
    op: str = ""
    size: int = 1
    """Nodes in a group."""
    cluster: int | None = None
    """The cluster that a group is."""
    opens: tuple[int, ...] = ()
    """The view of a group's members, or of each of a node's subgraphs."""
    stands_for: Place | None = None
    x: int = 0
    y: int = 0
    width: int = 0
    height: int = 0


class Edge(_Document):
    """All the data edges, or all the control edges, from one item to another."""

    source: int
    target: int
    control: bool = False
    count: int = 1
    bends: list[tuple[int, int]] | None = None
    """Points to pass through. Null if the view had too many long edges to route this one."""


class View(_Document):
    """What is drawn at once."""

    title: str
    parent: Place | None = None
    """The item that opens it."""
    width: int = 0
    height: int = 0
    items: list[Item] = []
    edges: list[Edge] = []


class Layout(_Document):
    """Every node but ONNX's Constant is an item of exactly one view. The first view is the whole graph."""

    views: list[View]
