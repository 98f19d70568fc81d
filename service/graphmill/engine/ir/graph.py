"""The graph type, with the edits that keep its uses, control edges and names consistent, and their journal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

from graphmill.engine.ir.node import ABSENT, Node, Sink, Value
from graphmill.engine.report.lineage import Rewrite

_POSITION, _OUTPUTS, _NODES = attrgetter("position"), attrgetter("outputs"), attrgetter("nodes")


class Journal:
    """While a root graph has a journal, the journal records every edit to that graph and its subgraphs."""

    __slots__ = ("changed", "erased", "released", "steps")

    def __init__(self) -> None:
        self.steps: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        """For each edit, the function and arguments that undo it."""
        self.changed: list[Node] = []
        """Nodes that were added, or whose edges or marks changed."""
        self.released: list[Value] = []
        """Values that lost a use."""
        self.erased: list[Node] = []

    def position(self) -> tuple[int, int, int]:
        return len(self.steps), len(self.changed), len(self.released)

    def undo(self, to: tuple[int, int, int] = (0, 0, 0)) -> None:
        """Undoes the edits that were made after a `position`, or else all of them."""
        steps, changed, released = to
        for inverse, arguments in reversed(self.steps[steps:]):
            inverse(*arguments)
        del self.steps[steps:], self.changed[changed:], self.released[released:]

    def clear(self) -> None:
        self.steps.clear()
        self.changed.clear()
        self.released.clear()
        self.erased.clear()


class Graph:
    """Nodes with data and control edges. The cost of an edit depends only on the edges that it touches.

    A subgraph reads outer values directly. The graph's outputs are the inputs of a hidden `sink` node, so they count
    as uses, and rewrites update them like the inputs of any other node. Their names are stored in `output_slots`.
    """

    __slots__ = (
        *("_next_position", "_nodes", "_nodes_with_subgraphs", "_unsorted", "constants", "inputs", "journal", "name"),
        *("output_slots", "parent", "rewrites", "sink", "source"),
    )

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.inputs: list[Value] = []
        """The inputs of an ONNX graph. The other formats have input nodes instead."""
        self.constants: dict[Value, None] = {}
        """The initializers of an ONNX graph."""
        self.sink: Node = Sink(self)
        self.output_slots: list[Value] = []
        """For each output, a detached value that holds the output's public name, type and source record."""
        self.parent: Node | None = None
        self.journal: Journal | None = None
        self.rewrites: list[Rewrite] = []
        """For a root graph, how its nodes came from those that were loaded."""
        self.source: Any = None
        """The record from the input file, which the writer of that format writes back unchanged."""
        self._nodes: dict[str, Node] = {}
        self._nodes_with_subgraphs: dict[Node, None] = {}
        self._next_position = 0
        self._unsorted = False

    def __len__(self) -> int:
        return len(self._nodes)

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {len(self)} nodes)"

    @property
    def nodes(self) -> list[Node]:
        """A new list of the nodes in their stored order. After edits, that order may not be topological."""
        if self._unsorted:
            self._nodes = {node.name: node for node in sorted(self._nodes.values(), key=_POSITION)}
            self._unsorted = False
        return list(self._nodes.values())

    @property
    def outputs(self) -> list[Value]:
        return self.sink.inputs

    @property
    def outer(self) -> Graph | None:
        return None if self.parent is None else self.parent.graph

    @property
    def root(self) -> Graph:
        graph = self
        while graph.parent is not None and graph.parent.graph is not None:
            graph = graph.parent.graph
        return graph

    def node(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def can_read(self, value: Value) -> bool:
        """Checks whether the value belongs to this graph or to one around it."""
        graph: Graph | None = self
        while graph is not None and graph is not value.graph:
            graph = graph.outer
        return graph is not None

    def values(self) -> Iterator[Value]:
        """Yields every value that this graph defines, but not those of its subgraphs."""
        return chain(self.inputs, self.constants, chain.from_iterable(map(_OUTPUTS, self.nodes)))

    def graphs(self) -> Iterator[Graph]:
        """Yields this graph and all the graphs nested in it, outer ones first."""
        pending = [self]
        while pending:
            graph = pending.pop()
            yield graph
            for node in reversed(sorted(graph._nodes_with_subgraphs, key=_POSITION)):  # noqa: C413 - ties matter
                pending.extend(reversed(node.subgraphs.values()))

    def all_nodes(self) -> Iterator[Node]:
        """Yields the nodes of this graph and of all the graphs nested in it."""
        return chain.from_iterable(map(_NODES, self.graphs()))

    def add(self, node: Node, beside: Node | None = None) -> Node:
        """Adds a detached node at the end of the stored order, or at the position of `beside`."""
        if node.name in self._nodes or node.graph is not None:
            raise ValueError(f"node {node.name!r} is already in a graph, or its name is taken")
        if beside is None:
            node.position = self._next_position
            self._next_position += 1
        else:
            node.position, self._unsorted = beside.position, True
        self._attach(node)
        if (journal := self._active_journal()) is not None:
            journal.steps.append((self._detach, (node,)))
            journal.changed.append(node)
        return node

    def replace(self, node: Node, values: Mapping[int, Value]) -> None:
        """Removes a node and gives its readers other values. Its successors still wait for its predecessors."""
        successors: dict[Node, None] = {}
        for port, value in enumerate(node.outputs):
            if value.uses and port not in values:
                raise ValueError(f"output {port} of {node.name!r} is still read")
            for reader, _ in value.uses:
                successors[reader] = None
        successors.update(node.control_successors)
        predecessors: dict[Node, None] = {}
        if successors:
            predecessors = {value.producer: None for value in node.reads() if value.producer is not None}
            predecessors.update(node.control_predecessors)
        for port, value in values.items():
            self.replace_uses(node.outputs[port], value)
        self.erase(node)
        for predecessor in predecessors:
            for successor in successors:
                if not any(value.producer is predecessor for value in successor.inputs):
                    self.add_control(predecessor, successor)

    def erase(self, node: Node) -> None:
        """Deletes an unread node and its edges. Unlike `replace`, this does not keep the order that it imposed."""
        if node.graph is not self:
            raise ValueError(f"node {node.name!r} is not in this graph")
        for value in node.outputs:
            if value.uses:
                raise ValueError(f"node {node.name!r} is still read")
        if node.control_predecessors or node.control_successors:
            for predecessor in list(node.control_predecessors):
                self.remove_control(predecessor, node)
            for successor in list(node.control_successors):
                self.remove_control(node, successor)
        if (journal := self._active_journal()) is not None:
            journal.steps += (self._restore, (node,)), (journal.erased.pop, ())
            journal.erased.append(node)
            journal.released += node.reads()
        self._detach(node)

    def set_input(self, node: Node, port: int, value: Value) -> None:
        old = node.inputs[port]
        if (journal := self._active_journal()) is not None:
            journal.steps.append((self.set_input, (node, port, old)))
            journal.changed.append(node)
            journal.released.append(old)
        old.uses.pop((node, port), None)
        node.inputs[port] = value
        if value is not ABSENT:
            value.uses[node, port] = None

    def set_inputs(self, node: Node, values: Sequence[Value]) -> None:
        """Replaces all of a node's inputs. The number of ports may change."""
        self._record(self.set_inputs, node, node.inputs, changed=(node,), released=node.inputs)
        _unlink(node)
        node.inputs = list(values)
        _link(node)

    def replace_uses(self, old: Value, new: Value) -> None:
        for node, port in list(old.uses):
            self.set_input(node, port, new)

    def add_control(self, first: Node, then: Node) -> None:
        """Makes `then` wait for `first`. If `then` is in a subgraph, the node that contains it waits instead."""
        successor = then.within(first.graph)
        if successor is None:
            raise ValueError(f"{then.name!r} is outside the graph of {first.name!r}")
        if successor is not first and first not in successor.control_predecessors:
            successor.control_predecessors[first] = first.control_successors[successor] = None
            self._record(self.remove_control, first, successor, changed=(first, successor))

    def remove_control(self, first: Node, then: Node) -> None:
        del then.control_predecessors[first], first.control_successors[then]
        self._record(self.add_control, first, then, changed=(first, then))

    def add_input(self, value: Value) -> Value:
        value.home = self
        self.inputs.append(value)
        self._record(self.inputs.pop)
        return value

    def add_constant(self, value: Value) -> Value:
        value.home = self
        self.constants[value] = None
        self._record(self.remove_constant, value)
        return value

    def remove_constant(self, value: Value) -> None:
        del self.constants[value]
        value.home = None
        self._record(self.add_constant, value)

    def set_outputs(self, values: Sequence[Value], slots: Sequence[Value] | None = None) -> None:
        """Sets the graph's outputs. Without `slots`, they take the current names and types of the values."""
        if slots is None:
            slots = [Value(value.name, value.type) for value in values]
            for slot, value in zip(slots, values, strict=True):
                slot.source = value.source
        self.update(self, "output_slots", list(slots))
        self.set_inputs(self.sink, values)

    def rename(self, node: Node, name: str) -> None:
        if name in self._nodes:
            raise ValueError(f"the name {name!r} is taken")
        self._record(self.rename, node, node.name)
        self._nodes[name] = self._nodes.pop(node.name)
        node.name, self._unsorted = name, True

    def update(self, target: Node | Value | Graph, field: str, content: object) -> None:
        """Sets a field that no edge depends on, such as `marks`, `type` or a value's `name`."""
        node = target.producer if isinstance(target, Value) else target
        changed = (node,) if field == "marks" and isinstance(node, Node) else ()
        self._record(setattr, target, field, getattr(target, field), changed=changed)
        setattr(target, field, content)

    def reorder(self, nodes: Sequence[Node]) -> None:
        """Stores the nodes in the given order."""
        ordered = {node.name: node for node in nodes}
        if ordered != self._nodes:
            raise ValueError("an order must list each node of the graph")
        for position, node in enumerate(nodes):
            node.position = position
        self._nodes, self._next_position, self._unsorted = ordered, len(nodes), False

    def _attach(self, node: Node) -> None:
        self._nodes[node.name] = node
        node.graph = self
        _link(node)
        if node.subgraphs:
            self._nodes_with_subgraphs[node] = None

    def _detach(self, node: Node) -> None:
        del self._nodes[node.name]
        node.graph = None
        _unlink(node)
        if node.subgraphs:
            del self._nodes_with_subgraphs[node]
            for inner in _inner_nodes(node):
                _unlink(inner)

    def _restore(self, node: Node) -> None:
        self._attach(node)
        self._unsorted = True
        for inner in _inner_nodes(node):
            _link(inner)

    def _active_journal(self) -> Journal | None:
        return self.journal if self.parent is None else self.root.journal

    def _record(
        self,
        inverse: Callable[..., object],
        *arguments: object,
        changed: Iterable[Node] = (),
        released: Iterable[Value] = (),
    ) -> None:
        """Writes an edit to the journal. The most frequent edits write to it directly, which is faster."""
        if (journal := self._active_journal()) is not None:
            journal.steps.append((inverse, arguments))
            journal.changed.extend(changed)
            journal.released.extend(released)


def _link(node: Node) -> None:
    for port, value in enumerate(node.inputs):
        if value is not ABSENT:
            value.uses[node, port] = None


def _unlink(node: Node) -> None:
    for port, value in enumerate(node.inputs):
        value.uses.pop((node, port), None)


def _inner_nodes(node: Node) -> list[Node]:
    """Returns the nodes and sinks of a node's subgraphs, at any depth. All of them can read outer values."""
    graphs = [graph for subgraph in node.subgraphs.values() for graph in subgraph.graphs()]
    return [inner for graph in graphs for inner in (*graph.nodes, graph.sink)]
