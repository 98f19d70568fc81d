"""Lays out a model: it becomes views of items and edges, which are then given coordinates."""

import json
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import load_model
from graphmill.engine.inspect.drawing.coordinates import place
from graphmill.engine.inspect.drawing.elements import GraphLayout, Grouping, Item, Place, View, ViewEdge
from graphmill.engine.inspect.drawing.grouping import GroupSplitter, NodeGroup
from graphmill.engine.ir import ONNX, Graph, Model, Node, Value
from graphmill.engine.job import JobFiles, Limits

MAX_NODES = 250_000
MAX_PORTS = 100
"""At most this many graph inputs are drawn, and at most this many outputs."""
MAX_OUTSIDE = 12
"""A view shows at most this many predecessors, and successors, from other views. The rest share one box."""

_Vertex = Node | Value
"""A node, an ONNX input, or an output slot."""


def lay_out(model: Model, group: Grouping = "scope", clusters: Mapping[str, int] | None = None) -> GraphLayout:
    """Returns the layout of a model. `clusters` maps node names to clusters, which are then split by scope."""
    collector = _ViewCollector(model, by_scope=group != "order")
    collector.add_graphs(clusters or {})
    for graph in model.graph.graphs():
        for source, target, control in _edges(graph):
            collector.connect(source, target, control)
    views = collector.finish()
    for view in views:
        place(view)
    return GraphLayout(views=views)


def write_layout(files: JobFiles, out: Path, limits: Limits, group: Grouping, format: str | None = None) -> None:
    """Reads a graph file and writes its layout to `out` as JSON."""
    clusters = _clusters(files) if group == "cluster" else None
    model = load_model(files, replace(limits, nodes=min(limits.nodes, MAX_NODES)), format)
    out.write_text(lay_out(model, group, clusters).model_dump_json(exclude_defaults=True), "utf-8")


def _clusters(files: JobFiles) -> dict[str, int]:
    report = (files.data or {}).get("report.json")
    partition = report and json.loads(report.read_bytes()).get("partition")
    if not partition:
        raise InvalidSpecError("group=cluster needs a job that was partitioned")
    return {name: cluster["id"] for cluster in partition["clusters"] for name in cluster["nodes"]}


def _edges(graph: Graph) -> Iterator[tuple[_Vertex, _Vertex, bool]]:
    for node in graph.nodes:
        yield from ((value.producer or value, node, False) for value in node.inputs)
        yield from ((predecessor, node, True) for predecessor in node.control_predecessors)
    for value, slot in zip(graph.outputs, graph.output_slots, strict=True):
        yield value.producer or value, slot, False


def _label(name: str, group: NodeGroup) -> str:
    label = name.lstrip("/").removeprefix("/".join([*group.scope, ""]))
    return "" if label == name else label


class _ViewCollector:
    def __init__(self, model: Model, by_scope: bool) -> None:
        self._model, self._by_scope = model, by_scope
        self._views: list[View] = []
        self._depths: list[int] = []
        self._places: dict[_Vertex, Place] = {}
        self._edges: Counter[tuple[int, int, int, bool]] = Counter()
        self._outside: dict[tuple[int, bool], dict[Place | None, int]] = {}

    def add_graphs(self, clusters: Mapping[str, int]) -> None:
        self._add_graph(self._model.graph, self._add_view(self._model.graph.name or "graph", None), clusters)
        for node in self._model.graph.all_nodes():
            for title, subgraph in node.subgraphs.items():
                self._add_graph(subgraph, self._add_view(title, self._places[node]), {})

    def connect(self, source: _Vertex, target: _Vertex, control: bool) -> None:
        """Adds an edge to the view that contains both its ends.

        Each deeper view that contains one end gets an edge to an `outside` item.
        """
        if source not in self._places or target not in self._places:
            return
        tails, heads = [self._places[source]], [self._places[target]]
        while tails[-1][0] != heads[-1][0]:
            deeper = max(tails, heads, key=lambda trail: self._depths[trail[-1][0]])
            parent = self._views[deeper[-1][0]].parent
            assert parent is not None
            deeper.append(parent)
        tail, head = tails.pop(), heads.pop()
        if tail != head:
            self._edges[tail[0], tail[1], head[1], control] += 1
        for view, item in tails:
            self._edges[view, item, self._outside_item(view, head, incoming=False), control] += 1
        for view, item in heads:
            self._edges[view, self._outside_item(view, tail, incoming=True), item, control] += 1

    def finish(self) -> list[View]:
        for (view, source, target, control), count in self._edges.items():
            self._views[view].edges.append(ViewEdge(source=source, target=target, control=control, count=count))
        return self._views

    def _add_graph(self, graph: Graph, view: int, clusters: Mapping[str, int]) -> None:
        nodes = [node for node in graph.nodes if node.subgraphs or not node.is_op("Constant")]
        index = {node: at for at, node in enumerate(nodes)}
        splitter = GroupSplitter(
            [node.name for node in nodes],
            [[index[predecessor] for predecessor in node.predecessors() if predecessor in index] for node in nodes],
            {at: clusters[node.name] for node, at in index.items() if node.name in clusters},
            self._by_scope,
        )
        onnx = self._model.dialect == ONNX
        for value in [value for value in graph.inputs if value.const is None and value.default is None][:MAX_PORTS]:
            self._places[value] = self._add_item(view, Item(kind="input", name=value.name))
        pending = deque([(view, NodeGroup("", list(range(len(nodes)))))])
        while pending:
            inner, group = pending.popleft()
            for part in splitter.split(group):
                if isinstance(part, NodeGroup):
                    cluster = part.cluster if group.cluster is None else None
                    item = Item(kind="group", name=part.title, size=len(part.members), cluster=cluster)
                    item.label = _label(part.title, group)
                    pending.append((self._add_view(part.title, self._add_item(inner, item)), part))
                else:
                    node = nodes[part]
                    item = Item(kind="node", name=node.name, label=_label(node.name, group), op=node.op)
                    self._places[node] = self._add_item(inner, item)
        for slot in graph.output_slots[:MAX_PORTS] if onnx else ():
            self._places[slot] = self._add_item(view, Item(kind="output", name=slot.name))

    def _add_view(self, title: str, parent: Place | None) -> int:
        if parent is not None:
            self._item(parent).opens += (len(self._views),)
        self._views.append(View(title=title, parent=parent))
        self._depths.append(0 if parent is None else self._depths[parent[0]] + 1)
        return len(self._views) - 1

    def _add_item(self, view: int, item: Item) -> Place:
        items = self._views[view].items
        items.append(item)
        return view, len(items) - 1

    def _item(self, place: Place) -> Item:
        return self._views[place[0]].items[place[1]]

    def _outside_item(self, view: int, neighbour: Place, incoming: bool) -> int:
        known = self._outside.setdefault((view, incoming), {})
        key = neighbour if neighbour in known or len(known) < MAX_OUTSIDE else None
        if key not in known:
            name = "others" if key is None else self._item(key).name
            known[key] = self._add_item(view, Item(kind="outside", name=name, stands_for=key))[1]
        return known[key]
