"""Answers queries about a graph from its index."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from graphmill.engine.dag.orders import CycleError, OrderKind, input_order_error, leading_nodes, topological
from graphmill.engine.errors import GraphmillError
from graphmill.engine.inspect.index.answers import (
    Edge,
    NodeBrief,
    NodeDetail,
    Output,
    Summary,
    TensorBrief,
    TensorDetail,
)
from graphmill.engine.inspect.index.dot import to_dot
from graphmill.engine.inspect.index.records import Index
from graphmill.engine.job import JobFiles


class UnknownNodeError(GraphmillError):
    """A query names a node that the graph does not have."""

    code = "not_found"


def open_graph(path: str | PathLike[str], format: str | None = None) -> "GraphView":
    """Reads a graph file of any format, and returns an object that answers queries about it."""
    from graphmill.engine.inspect.index.from_model import read_index

    return GraphView(read_index(JobFiles(Path(path)), format=format))


class GraphView:
    """Answers queries about a graph's structure.

    Nodes are listed in stored order, and a graph's nodes come before the nodes of its subgraphs.
    """

    def __init__(self, index: Index) -> None:
        self._index = index
        self._graphs, self._nodes, self._values = index["graphs"], index["nodes"], index["values"]
        self._predecessors = [node["predecessors"] for node in self._nodes]

    def summary(self) -> Summary:
        """Returns the graph's counts, ops, inputs, outputs and variables."""
        root, depths = self._graphs[0], list[int]()
        for node in root["nodes"]:
            depths.append(1 + max((depths[predecessor] for predecessor in self._predecessors[node]), default=0))
        sources = (self._values[v]["producer"] for node in self._nodes for v in node["inputs"] if v is not None)
        ops = dict(sorted(Counter(node["op"] for node in self._nodes).items()))
        return Summary(
            name=root["name"],
            format=self._index["format"],
            dialect=self._index["dialect"],
            nodes=len(self._nodes),
            data_edges=sum(source is not None for source in sources),
            control_edges=sum(len(node["after"]) for node in self._nodes),
            subgraphs=len(self._graphs) - 1,
            depth=max(depths, default=0),
            ops=ops,
            reported_ops=self._index["reported_ops"],
            inputs=[self._tensor(value) for value in root["inputs"]],
            outputs=[self._tensor(value) for value in root["outputs"]],
            variables=[self._tensor(v) for v, value in enumerate(self._values) if value["kind"] == "variable"],
        )

    def node(self, name: str) -> NodeDetail:
        """Returns one node with its attributes, types and neighbours."""
        number = self._number(name)
        node = self._nodes[number]
        return NodeDetail(
            **dict(self._brief(number)),
            attrs=node["attrs"],
            marks=node["marks"],
            inputs=[None if value is None else self._tensor(value) for value in node["inputs"]],
            outputs=[self._output(value) for value in node["outputs"]],
            after=self._names(node["after"]),
            before=self._names(n for n in self._successors[number] if number in self._nodes[n]["after"]),
            subgraphs={key: len(self._graphs[graph]["nodes"]) for key, graph in node["subgraphs"].items()},
        )

    def starts(self) -> Sequence[NodeBrief]:
        """Returns the nodes of the main graph that have no predecessors."""
        return self._briefs(node for node in self._graphs[0]["nodes"] if not self._predecessors[node])

    def find(self, op: str | None = None, name: str | None = None) -> Sequence[NodeBrief]:
        """Returns the nodes with this op and name. Each may be exact, or a pattern with `*`, `?` and `[...]`."""
        return self._briefs(
            number
            for number, node in enumerate(self._nodes)
            if _matches(node["op"], op) and _matches(node["name"], name)
        )

    def tensors(self, containing: str = "") -> Sequence[TensorBrief]:
        """Returns the named tensors whose names contain this text, in any letter case."""
        text = containing.lower()
        return [
            TensorBrief(name=value["name"], kind=value["kind"], node=self._node_at(number))
            for number, value in enumerate(self._values)
            if value["name"] and text in value["name"].lower()
        ]

    def ancestors(self, *names: str) -> Sequence[NodeBrief]:
        """Returns the nodes that must finish before any of the named nodes can run.

        For a node in a subgraph, these include the ancestors of the node that owns the subgraph.
        """
        return self._reached(names, self._predecessors)

    def descendants(self, *names: str) -> Sequence[NodeBrief]:
        """Returns the nodes that must wait for any of the named nodes.

        For a node in a subgraph, these include the descendants of the node that owns the subgraph.
        """
        return self._reached(names, self._successors)

    def order(
        self, by: OrderKind = "stable", *, reverse: bool = False, inputs: Sequence[str] = ()
    ) -> Sequence[NodeBrief]:
        """Returns all nodes in topological order. The nodes of a subgraph come right after the node that owns it."""
        return self._briefs(self._order(by, reverse, inputs))

    def edges(self, by: OrderKind = "stable", *, reverse: bool = False, inputs: Sequence[str] = ()) -> Sequence[Edge]:
        """Returns all edges, sorted by target as in `order`. A node's data edges come before its control edges."""
        return [edge for node in self._order(by, reverse, inputs) for edge in self._edges_into(node)]

    def dot(self) -> str:
        """Returns the graph in Graphviz's DOT language."""
        return to_dot(self._index)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {node["name"]: number for number, node in reversed(list(enumerate(self._nodes)))}

    @cached_property
    def _successors(self) -> list[list[int]]:
        return _inverted(self._predecessors, len(self._nodes))

    @cached_property
    def _readers(self) -> list[list[int]]:
        return _inverted((node["inputs"] for node in self._nodes), len(self._values))

    def _number(self, name: str) -> int:
        if name not in self._numbers:
            raise UnknownNodeError(f"the graph has no node {name!r}")
        return self._numbers[name]

    def _node_at(self, value: int) -> str | None:
        entry = self._values[value]
        node = entry["producer"] if entry["kind"] == "computed" else next(iter(self._readers[value]), None)
        return None if node is None else self._nodes[node]["name"]

    def _owner(self, node: int) -> int | None:
        return self._graphs[self._nodes[node]["graph"]]["owner"]

    def _reached(self, names: Sequence[str], neighbours: list[list[int]]) -> Sequence[NodeBrief]:
        pending, found = [self._number(name) for name in names], set[int]()
        for node in pending:  # owners are appended, and so visited too
            if (owner := self._owner(node)) is not None:
                pending.append(owner)
        while pending:
            fresh = [node for node in neighbours[pending.pop()] if node not in found]
            found.update(fresh)
            pending += fresh
        return self._briefs(sorted(found))

    def _order(self, by: OrderKind, reverse: bool, inputs: Sequence[str]) -> Iterator[int]:
        pending = self._graph_order(0, by, reverse, leading_nodes(self._index["starts"], inputs))[::-1]
        while pending:
            yield (node := pending.pop())
            for graph in reversed(self._nodes[node]["subgraphs"].values()):
                pending += self._graph_order(graph, by, reverse, [])[::-1]

    def _graph_order(self, graph: int, by: OrderKind, reverse: bool, first: list[int]) -> list[int]:
        members = self._graphs[graph]["nodes"]
        predecessors = [[predecessor - members[0] for predecessor in self._predecessors[node]] for node in members]
        try:
            return [members[place] for place in topological(predecessors, by, reverse=reverse, first=first)]
        except CycleError as cycle:
            raise input_order_error(self._names(cycle.nodes)) from None

    def _edges_into(self, number: int) -> Iterator[Edge]:
        node = self._nodes[number]
        for port, read in enumerate(node["inputs"]):
            if read is not None and (producer := self._values[read]["producer"]) is not None:
                source, source_port = self._nodes[producer]["name"], self._values[read]["port"]
                yield Edge(kind="data", source=source, source_port=source_port, target=node["name"], target_port=port)
        for predecessor in self._names(node["after"]):
            yield Edge(kind="control", source=predecessor, target=node["name"])

    def _names(self, numbers: Iterable[int]) -> list[str]:
        return [self._nodes[number]["name"] for number in numbers]

    def _briefs(self, numbers: Iterable[int]) -> Sequence[NodeBrief]:
        return [self._brief(number) for number in numbers]

    def _brief(self, number: int) -> NodeBrief:
        node, owner = self._nodes[number], self._owner(number)
        return NodeBrief(name=node["name"], op=node["op"], owner=None if owner is None else self._nodes[owner]["name"])

    def _tensor(self, number: int) -> TensorDetail:
        value: dict[str, Any] = dict(self._values[number])
        if value["producer"] is not None:
            value["producer"] = self._nodes[value["producer"]]["name"]
        return TensorDetail(**value)

    def _output(self, value: int) -> Output:
        readers = self._names(dict.fromkeys(self._readers[value]))
        is_output = any(value in graph["outputs"] for graph in self._graphs)
        return Output(**dict(self._tensor(value)), readers=readers, is_graph_output=is_output)


def _matches(text: str, pattern: str | None) -> bool:
    return pattern is None or text == pattern or fnmatchcase(text, pattern)


def _inverted(lists: Iterable[Sequence[int | None]], size: int) -> list[list[int]]:
    inverse: list[list[int]] = [[] for _ in range(size)]
    for owner, members in enumerate(lists):
        for member in members:
            if member is not None:
                inverse[member].append(owner)
    return inverse
