"""Nodes and the values between them. Once they are in a graph, edit them only through `Graph`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphmill.engine.ir.tensor import Array, Tensor, TensorType

if TYPE_CHECKING:
    from graphmill.engine.ir.graph import Graph


@dataclass(frozen=True, slots=True)
class NodeMarks:
    """Says where and how a node runs. The input file or a planner sets these marks."""

    engine: str | None = None
    stream_label: str | None = None
    stream_id: int | None = None
    stage: int | None = None
    cost_us: float | None = None
    force_dynamic: bool = False


@dataclass(frozen=True, slots=True)
class ValueMarks:
    """Says where an output is stored, if it does not get a buffer of its own."""

    assign_var_name: str | None = None
    """The name of the variable that the output is written directly into."""
    inplace_input: int | None = None
    """The input port of the producer whose buffer the output may reuse."""


_NO_NODE_MARKS, _NO_VALUE_MARKS, _UNTYPED = NodeMarks(), ValueMarks(), TensorType()


class Value:
    """A node's output, a graph's input, or a stored constant."""

    __slots__ = (
        *("const", "default", "fact", "home", "marks", "metadata", "name", "port", "producer", "quantization"),
        *("source", "type", "uses"),
    )

    def __init__(self, name: str = "", type: TensorType = _UNTYPED, const: Tensor | None = None) -> None:
        self.name = name
        self.type = type
        """The declared type. For an intermediate ONNX value it is only a hint, and may be wrong."""
        self.const = const
        self.default: Tensor | None = None
        """Stored data that rules must not rely on: an overridable input's default, or a sparse initializer."""
        self.producer: Node | None = None
        self.port = 0
        self.home: Graph | None = None
        """The graph that lists this value as an input or a constant."""
        self.uses: dict[tuple[Node, int], None] = {}
        """The readers and their ports, including those in subgraphs. A graph's sink reads its outputs."""
        self.marks = _NO_VALUE_MARKS
        self.fact: Any = None
        """The cached result of shape inference for this value."""
        self.source: Any = None
        """The record from the input file, which the writer of that format writes back unchanged."""
        self.metadata: Any = None
        """For an ONNX initializer, the metadata of the node that it replaced."""
        self.quantization: Any = None
        """The parameters that ONNX's `quantization_annotation` gives for this value."""

    @property
    def graph(self) -> Graph | None:
        return self.home if self.producer is None else self.producer.graph

    @property
    def stored(self) -> Tensor | None:
        """The data that the model stores for this value, whether or not a caller may override it."""
        return self.const or self.default

    @property
    def readers(self) -> list[Node]:
        return list({node: None for node, _ in self.uses})

    @property
    def sole_reader(self) -> Node | None:
        """The node that reads this value, if it has one use. None if that use is a graph output or in a subgraph."""
        uses = self.uses
        if len(uses) != 1:
            return None
        ((node, _),) = uses
        producer = self.producer
        graph = self.home if producer is None else producer.graph
        return node if graph is not None and graph is node.graph and node is not graph.sink else None

    @property
    def is_output(self) -> bool:
        for node, _ in self.uses:  # noqa: SIM110 - a generator is several times slower, and this is on the hot path
            if node.is_sink:
                return True
        return False

    def produced_by(self, *ops: str, domain: str = "") -> Node | None:
        """Returns the producer if it is one of these ops. The default domain is standard ONNX."""
        node = self.producer
        return node if node is not None and node.op in ops and node.domain == domain else None

    def array(self) -> Array | None:
        """Returns the elements of a constant. This may read a large file, so check `const.shape` first."""
        return None if self.const is None else self.const.numpy()

    def __repr__(self) -> str:
        return f"Value({self.name!r})"


ABSENT = Value()
"""The value of an input port that is not connected. It has no producer, no constant and no uses."""


class Node:
    """An operation with ordered ports. An optional ONNX output that is omitted is a value with no name."""

    __slots__ = (
        *("attrs", "changed_by", "control_predecessors", "control_successors", "domain", "graph", "inputs"),
        *("marks", "metadata", "name", "op", "outputs", "overload", "position", "source", "subgraphs"),
    )
    is_sink = False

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
        """The domain is empty only for standard ONNX ops. In other formats it is the model's dialect."""
        self.overload = ""
        self.inputs = list(inputs)
        self.outputs = list(outputs)
        self.attrs = attrs or {}
        """Do not edit these in place. A rule that needs other attributes makes a new node."""
        self.subgraphs = subgraphs or {}
        """The nested graphs by name. They are fixed once the node is in a graph."""
        self.control_predecessors: dict[Node, None] = {}
        """The nodes of the same graph that this node waits for by a control edge."""
        self.control_successors: dict[Node, None] = {}
        """The nodes of the same graph that wait for this node by a control edge."""
        self.graph: Graph | None = None
        self.position = 0
        self.marks = _NO_NODE_MARKS
        self.changed_by: str | None = None
        """The name of the last rule that made this node or changed its inputs."""
        self.source: Any = None
        """The record from the input file, which the writer of that format writes back unchanged."""
        self.metadata: Any = None
        """An ONNX record with the node's doc strings and other metadata. Unlike `source`, it outlives a rewrite."""
        for port, value in enumerate(self.outputs):
            value.producer, value.port = self, port
        if subgraphs:
            for subgraph in subgraphs.values():
                subgraph.parent = self

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def is_op(self, *ops: str, domain: str = "") -> bool:
        return self.op in ops and self.domain == domain

    def input(self, port: int) -> Value:
        """Returns the value at an input port, or `ABSENT` if the port is not connected."""
        return self.inputs[port] if port < len(self.inputs) else ABSENT

    def within(self, graph: Graph | None) -> Node | None:
        """Returns the node of `graph` that is this node or contains it, or None if there is none."""
        node: Node | None = self
        while node is not None and node.graph is not graph:
            node = None if node.graph is None else node.graph.parent
        return node

    def captures(self) -> list[Value]:
        """Returns the outer values that the node's subgraphs read, at any depth."""
        found: dict[Value, None] = {}
        for subgraph in self.subgraphs.values():
            for node in (*subgraph.nodes, subgraph.sink):
                found.update((value, None) for value in node.reads() if value.graph is not subgraph)
        return list(found)

    def reads(self) -> list[Value]:
        """Returns the connected inputs, followed by the outer values that the subgraphs read."""
        inputs = self.inputs
        values = [value for value in inputs if value is not ABSENT] if ABSENT in inputs else inputs[:]
        return values + self.captures() if self.subgraphs else values

    def predecessors(self) -> list[Node]:
        """Returns the nodes of the same graph that must finish first, because of a data or control edge."""
        graph = self.graph
        found: dict[Node, None] = {}
        for value in self.reads() if self.subgraphs else self.inputs:
            if (producer := value.producer) is not None and producer.graph is graph:
                found[producer] = None
        return list(found | self.control_predecessors if self.control_predecessors else found)

    def successors(self) -> list[Node]:
        """Returns the nodes of the same graph that must wait for this node, except the sink."""
        graph = self.graph
        found: dict[Node | None, None] = {}
        for value in self.outputs:
            for reader, _ in value.uses:
                found[reader if reader.graph is graph else reader.within(graph)] = None
        found.update(self.control_successors.items())
        return [node for node in found if node is not None and not node.is_sink]

    def nested_nodes(self) -> Iterator[Node]:
        """Yields every node in this node's subgraphs, at any depth."""
        for subgraph in self.subgraphs.values():
            yield from subgraph.all_nodes()

    def __repr__(self) -> str:
        return f"Node({self.name!r}, {self.op})"


class Sink(Node):
    """The hidden node whose inputs are a graph's outputs."""

    __slots__ = ()
    is_sink = True

    def __init__(self, graph: Graph) -> None:
        super().__init__("", "Output", domain="graphmill")
        self.graph = graph
