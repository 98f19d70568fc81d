"""A graph, and the few edits that keep its uses, control edges and names consistent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import Any

from graphmill.engine.ir.journal import Journal
from graphmill.engine.ir.node import ABSENT, Node, Value


class Graph:
    """Nodes with data and control edges. An edit costs as much as the edges it touches, whatever the graph's size.

    A subgraph reads outer values directly. Outputs are the inputs of a hidden `sink` node, so they count as uses and
    follow rewrites like any other reader; the names they go by are kept apart, in `output_slots`.
    """

    __slots__ = (
        *("_next_position", "_nodes", "_shuffled", "constants", "inputs", "journal", "name", "output_slots"),
        *("parent", "sink", "source"),
    )

    def __init__(self, name: str = "") -> None:
        self.name = name
        self.inputs: list[Value] = []
        """ONNX's inputs. The other formats have input nodes instead."""
        self.constants: dict[Value, None] = {}
        """ONNX's initializers."""
        self.sink = Node("", "Output", domain="graphmill")
        self.sink.graph = self
        self.output_slots: list[Value] = []
        """For each output, a detached value with the name, type and source that callers know it by."""
        self.parent: Node | None = None
        self.journal: Journal | None = None
        self.source: Any = None
        """The format's own record, written back as it came."""
        self._nodes: dict[str, Node] = {}
        self._next_position = 0
        self._shuffled = False

    def __len__(self) -> int:
        return len(self._nodes)

    def __repr__(self) -> str:
        return f"Graph({self.name!r}, {len(self)} nodes)"

    @property
    def nodes(self) -> list[Node]:
        """A snapshot in stored order, which after edits need not be runnable: see `orders.stable`."""
        if self._shuffled:
            self._nodes = {node.name: node for node in sorted(self._nodes.values(), key=attrgetter("position"))}
            self._shuffled = False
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

    def values(self) -> Iterator[Value]:
        """Every value defined here, without those of subgraphs."""
        yield from self.inputs
        yield from self.constants
        for node in self.nodes:
            yield from node.outputs

    def graphs(self) -> Iterator[Graph]:
        """This graph and all that are nested in it, outer ones first."""
        pending = [self]
        while pending:
            graph = pending.pop()
            yield graph
            nested = [subgraph for node in graph.nodes if node.subgraphs for subgraph in node.subgraphs.values()]
            pending.extend(reversed(nested))

    def all_nodes(self) -> Iterator[Node]:
        for graph in self.graphs():
            yield from graph.nodes

    def add(self, node: Node, beside: Node | None = None) -> Node:
        """Add a detached node, at the end or in the place of another."""
        if node.name in self._nodes or node.graph is not None:
            raise ValueError(f"node {node.name!r} is already in a graph, or its name is taken")
        if beside is None:
            node.position = self._next_position
            self._next_position += 1
        else:
            node.position, self._shuffled = beside.position, True
        self._attach(node)
        self._record(self._detach, node, changed=(node,))
        return node

    def remove(self, node: Node, forward: Mapping[int, int] | None = None) -> None:
        """Remove a node. Readers of each output port in `forward` read the given input port instead."""
        self.replace(node, {port: node.inputs[source] for port, source in (forward or {}).items()})

    def replace(self, node: Node, values: Mapping[int, Value]) -> None:
        """Remove a node, giving its readers other values. Whatever preceded it still precedes what followed it."""
        for port, value in enumerate(node.outputs):
            if value.uses and port not in values:
                raise ValueError(f"output {port} of {node.name!r} is still read")
        successors = list(
            dict.fromkeys([*(reader for value in node.outputs for reader, _ in value.uses), *node.control_successors])
        )
        predecessors = (
            [*(value.producer for value in node.reads() if value.producer), *node.control_predecessors]
            if successors
            else []
        )
        for port, value in values.items():
            self.replace_uses(node.outputs[port], value)
        self.erase(node)
        for predecessor in dict.fromkeys(predecessors):
            for successor in successors:
                if not any(value.producer is predecessor for value in successor.inputs):
                    self.add_control(predecessor, successor)

    def erase(self, node: Node) -> None:
        """Drop an unread node with its edges. Unlike `remove`, this forgets the orderings that ran through it."""
        if node.graph is not self or any(value.uses for value in node.outputs):
            raise ValueError(f"node {node.name!r} is still read, or is not in this graph")
        for predecessor in list(node.control_predecessors):
            self.remove_control(predecessor, node)
        for successor in list(node.control_successors):
            self.remove_control(node, successor)
        self._record(self._restore, node, released=node.reads())
        self._detach(node)

    def set_input(self, node: Node, port: int, value: Value) -> None:
        old = node.inputs[port]
        self._record(self.set_input, node, port, old, changed=(node,), released=(old,))
        old.uses.pop((node, port), None)
        node.inputs[port] = value
        if value is not ABSENT:
            value.uses[node, port] = None

    def set_inputs(self, node: Node, values: Sequence[Value]) -> None:
        """Like `set_input`, for a change in the number of ports."""
        self._record(self.set_inputs, node, node.inputs, changed=(node,), released=node.inputs)
        _unlink(node)
        node.inputs = list(values)
        _link(node)

    def replace_uses(self, old: Value, new: Value) -> None:
        for node, port in list(old.uses):
            self.set_input(node, port, new)

    def add_control(self, first: Node, then: Node) -> None:
        """Make `then` wait. If it is nested deeper than `first`, the node that holds it waits instead."""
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
        """Without `slots`, the outputs go by the values' present names and types."""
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
        node.name, self._shuffled = name, True

    def update(self, target: Node | Value | Graph, field: str, content: object) -> None:
        """Set a field that no edge depends on, such as `marks`, `type` or a value's `name`."""
        node = target.producer if isinstance(target, Value) else target
        changed = (node,) if field == "marks" and isinstance(node, Node) else ()
        self._record(setattr, target, field, getattr(target, field), changed=changed)
        setattr(target, field, content)

    def reorder(self, nodes: Sequence[Node]) -> None:
        """Store the nodes in this order."""
        ordered = {node.name: node for node in nodes}
        if ordered != self._nodes:
            raise ValueError("an order must list each node of the graph")
        for position, node in enumerate(nodes):
            node.position = position
        self._nodes, self._next_position, self._shuffled = ordered, len(nodes), False

    def _attach(self, node: Node) -> None:
        self._nodes[node.name] = node
        node.graph = self
        _link(node)

    def _detach(self, node: Node) -> None:
        del self._nodes[node.name]
        node.graph = None
        for member in _with_members(node):
            _unlink(member)

    def _restore(self, node: Node) -> None:
        self._attach(node)
        self._shuffled = True
        for member in _with_members(node):
            _link(member)

    def _record(
        self,
        inverse: Callable[..., object],
        *arguments: object,
        changed: Iterable[Node] = (),
        released: Iterable[Value] = (),
    ) -> None:
        journal = self.journal if self.parent is None else self.root.journal
        if journal is not None:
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


def _with_members(node: Node) -> list[Node]:
    """A node and all that are nested in it, sinks too: outer values count those as readers."""
    graphs = [graph for subgraph in node.subgraphs.values() for graph in subgraph.graphs()]
    return [node, *(member for graph in graphs for member in (*graph.nodes, graph.sink))]
