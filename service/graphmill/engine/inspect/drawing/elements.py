"""The elements of a layout, as the API serves them. Importing this module loads no model library."""

from typing import Literal

from graphmill.engine.report.base import ReportModel

Grouping = Literal["scope", "order", "cluster"]
Kind = Literal["node", "input", "output", "group", "outside"]
Place = tuple[int, int]
"""Locates an item: the index of its view, and its index in that view."""


class Item(ReportModel):
    """A box in a view. `x` and `y` are its centre."""

    kind: Kind
    """An `outside` item represents a neighbour that is in another view."""
    name: str
    label: str = ""
    """The name without the view's scope prefix. Empty if that is the same as the name."""
    op: str = ""
    size: int = 1
    """The number of nodes in a group."""
    cluster: int | None = None
    """The id of the partition cluster that a group represents."""
    opens: tuple[int, ...] = ()
    """The views that this item opens: one for a group, or one for each subgraph of a node."""
    stands_for: Place | None = None
    x: int = 0
    y: int = 0
    width: int = 0
    height: int = 0


class ViewEdge(ReportModel):
    """All the data edges, or all the control edges, from one item to another."""

    source: int
    target: int
    control: bool = False
    count: int = 1
    bends: list[tuple[int, int]] | None = None
    """The points that the edge passes through. Null if the view has too many long edges to route this one."""


class View(ReportModel):
    """The items and edges that are drawn together."""

    title: str
    parent: Place | None = None
    """The item that opens this view."""
    width: int = 0
    height: int = 0
    items: list[Item] = []
    edges: list[ViewEdge] = []


class GraphLayout(ReportModel):
    """All views of a graph, of which the first is the whole graph.

    Every node except ONNX's Constant is an item of exactly one view.
    """

    views: list[View]
