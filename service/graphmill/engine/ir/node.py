"""Nodes and the values between them. Once in a graph, they are edited only through `Graph`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphmill.engine.ir.tensor import Array, Tensor, TensorType

if TYPE_CHECKING:
    from graphmill.engine.ir.graph import Graph


@dataclass(frozen=True, slots=True)
class NodeMarks:
    """What a file or a planner says about where and how a node runs."""

    engine: str | None = None
    stream_label: str | None = None
    stream_id: int | None = None
    stage: int | None = None
    cost_us: float | None = None
    force_dynamic: bool = False


@dataclass(frozen=True, slots=True)
class ValueMarks:
    """Where an output's bytes go, when not into a buffer of its own."""

    assign_var_name: str | None = None
    """The variable that it is written straight into."""
    inplace_input: int | None = None
    """The port of the producer's input whose buffer it may reuse."""


_NO_NODE_MARKS, _NO_VALUE_MARKS, _UNTYPED = NodeMarks(), ValueMarks(), TensorType()


class Value:
    """A node's output, a graph's input, or a stored constant."""

    __slots__ = ("const", "default", "fact", "home", "marks", "name", "port", "producer", "source", "type", "uses")

    def __init__(self, name: str = "", type: TensorType = _UNTYPED, const: Tensor | None = None) -> None:
        self.name = name
        self.type = type
        """As declared. On an inner ONNX value that is a hint and never a proof."""
        self.const = const
        self.default: Tensor | None = None
        """Stored data that rules must not rely on: an overridable input's default, or a sparse initializer."""
        self.producer: Node | None = None
        self.port = 0
        self.home: Graph | None = None
        """The graph that lists it as an input or a constant."""
        self.uses: dict[tuple[Node, int], None] = {}
        """Readers and their ports, in subgraphs too. A graph output is read by the graph's sink."""
        self.marks = _NO_VALUE_MARKS
        self.fact: Any = None
        """What shape inference has proved, cached."""
        self.source: Any = None
        """The format's own record, written back as it came."""

    @property
    def graph(self) -> Graph | None:
        return self.home if self.producer is None else self.producer.graph

    @property
    def readers(self) -> list[Node]:
        return list(dict.fromkeys(node for node, _ in self.uses))

    @property
    def sole_reader(self) -> Node | None:
        """The node of its only use, unless that use is a graph output or a capture."""
        if len(self.uses) != 1:
            return None
        ((node, _),) = self.uses
        graph = node.graph
        return node if graph is not None and graph is self.graph and node is not graph.sink else None

    @property
    def is_output(self) -> bool:
        return any(node.is_sink for node, _ in self.uses)

    def produced_by(self, *ops: str, domain: str = "") -> Node | None:
        """The producer, if it is one of these ops. The default domain is standard ONNX."""
        node = self.producer
        return node if node is not None and node.op in ops and node.domain == domain else None

    def array(self) -> Array | None:
        """The elements of a constant. This reads them, so look at `const.shape` first."""
        return None if self.const is None else self.const.numpy()

    def __repr__(self) -> str:
        return f"Value({self.name!r})"


ABSENT = Value()
"""Stands in a port that is left unconnected. It has no producer, no constant and no uses."""


class Node:
    """An operation with ordered ports. An ONNX output that is left out is a value with no name."""

    __slots__ = (
        *("attrs", "changed_by", "control_predecessors", "control_successors", "domain", "graph", "inputs"),
        *("marks", "name", "op", "outputs", "overload", "position", "source", "subgraphs"),
    )

    def __init__(
        self,
        name: str,
        op: str,
        inputs: Iterable[Value] = (),
        outputs: Iterable[Value] = (),
        attrs: dict[str, Any] | None = None,
        domain: str = "",
        subgraphs: dict[str, Graph] | None = None,
    ) -> None:
        self.name = name
        self.op = op
        self.domain = domain
        """Empty only for standard ONNX ops. In the other formats it is the model's dialect."""
        self.overload = ""
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.attrs = attrs or {}
        """Never edited in place: a rule that wants other attributes makes another node."""
        self.subgraphs = subgraphs or {}
        self.control_predecessors: dict[Node, None] = {}
        """Control predecessors, in the same graph."""
        self.control_successors: dict[Node, None] = {}
        """Control successors, in the same graph."""
        self.graph: Graph | None = None
        self.position = 0
        self.marks = _NO_NODE_MARKS
        self.changed_by: str | None = None
        """The last rule that made or rewired it."""
        self.source: Any = None
        """The format's own record, written back as it came."""
        for port, value in enumerate(self.outputs):
            value.producer, value.port = self, port
        for subgraph in self.subgraphs.values():
            subgraph.parent = self

    @property
    def output(self) -> Value:
        return self.outputs[0]

    @property
    def is_sink(self) -> bool:
        return self.graph is not None and self.graph.sink is self

    def is_op(self, *ops: str, domain: str = "") -> bool:
        return self.op in ops and self.domain == domain

    def input(self, port: int) -> Value:
        """The value at an optional port, or `ABSENT`."""
        return self.inputs[port] if port < len(self.inputs) else ABSENT

    def within(self, graph: Graph | None) -> Node | None:
        """This node, or the one that it is nested in, that belongs to `graph`."""
        node: Node | None = self
        while node is not None and node.graph is not graph:
            node = None if node.graph is None else node.graph.parent
        return node

    def captures(self) -> list[Value]:
        """Outer values that its subgraphs read, at any depth."""
        found: dict[Value, None] = {}
        for subgraph in self.subgraphs.values():
            for node in (*subgraph.nodes, subgraph.sink):
                found.update((value, None) for value in node.reads() if value.graph is not subgraph)
        return list(found)

    def reads(self) -> list[Value]:
        """Connected inputs, then captures."""
        values = [value for value in self.inputs if value is not ABSENT]
        return values + self.captures() if self.subgraphs else values

    def predecessors(self) -> list[Node]:
        """Nodes of the same graph that must finish first, by data, capture or control edge."""
        graph = self.graph
        found: dict[Node, None] = {}
        for value in self.reads() if self.subgraphs else self.inputs:
            if (producer := value.producer) is not None and producer.graph is graph:
                found[producer] = None
        return list(found | self.control_predecessors if self.control_predecessors else found)

    def successors(self) -> list[Node]:
        """Nodes of the same graph that must wait for it, without the sink."""
        graph = self.graph
        readers = (reader.within(graph) for value in self.outputs for reader, _ in value.uses)
        found = dict.fromkeys((*readers, *self.control_successors))
        return [node for node in found if node is not None and not node.is_sink]

    def nested_nodes(self) -> Iterator[Node]:
        """Every node in its subgraphs, at any depth."""
        for subgraph in self.subgraphs.values():
            yield from subgraph.all_nodes()

    def __repr__(self) -> str:
        return f"Node({self.name!r}, {self.op})"
