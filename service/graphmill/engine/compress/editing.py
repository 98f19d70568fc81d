"""Edits a copy of a model, given nodes and values of the model itself."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes

from graphmill.engine.compress.encoding import pack_nibbles
from graphmill.engine.ir import Array, Graph, Model, Node, Tensor, Value
from graphmill.engine.ir.copying import ValueMap, copy_graph
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ir.tensor import FileTensor
from graphmill.engine.rewrite.spill import Spill

MICROSOFT = "com.microsoft"


class Draft:
    """A copy of a model. New large constants go to a file in `folder`, which must outlive the copy."""

    def __init__(self, model: Model, folder: Path | None = None) -> None:
        self.values: ValueMap = {}
        """The copy of each of the model's values."""
        self.model = replace(model, graph=copy_graph(model.graph, self.values), opsets=dict(model.opsets))
        self.names, self._spill = Names.of(model.graph), Spill(folder)

    def node(self, original: Node) -> Node:
        """Returns the copy of one of the model's nodes, or of a graph's sink."""
        if original.is_sink:
            parent = graph_of(original).parent
            if parent is None:
                return self.model.graph.sink
            name = next(name for name, graph in parent.subgraphs.items() if graph is original.graph)
            return self.node(parent).subgraphs[name].sink
        producer = self.values[original.output].producer
        assert producer is not None
        return producer

    def constant(self, name: str, array: Array) -> Value:
        """Adds a constant to the main graph, where every subgraph can read it."""
        return self._store(name, self._spill.keep(array))

    def int4_constant(self, name: str, levels: Array) -> Value:
        packed = self._spill.keep(pack_nibbles(levels))
        if isinstance(packed, FileTensor):
            return self._store(name, FileTensor("int4", levels.shape, packed.span))
        return self._store(name, Tensor.of(levels.astype(ml_dtypes.int4)))

    def add(
        self, beside: Node, op: str, *inputs: Value | Array, outputs: int = 1, domain: str = "", **attrs: Any
    ) -> Node:
        """Adds a node to the graph of `beside`, and names it after that node. Arrays become constants."""
        name = self.names.fresh(f"{beside.name}_{op}")
        values = [item if isinstance(item, Value) else self.constant(f"{name}_input", item) for item in inputs]
        if domain:
            self.model.opsets.setdefault(domain, 1)
        results = [Value(self.names.fresh(f"{name}_output")) for _ in range(outputs)]
        return graph_of(beside).add(Node(name, op, values, results, attrs, domain), None if beside.is_sink else beside)

    def op(self, beside: Node, op: str, *inputs: Value | Array, **attrs: Any) -> Value:
        """Like `add`, but returns the node's output."""
        return self.add(beside, op, *inputs, **attrs).output

    def set_input(self, node: Node, port: int, value: Value) -> None:
        """Connects a port, which may be an optional one, and removes what only the old input needed."""
        old, graph = node.input(port), graph_of(node)
        if port >= len(node.inputs):
            graph.set_inputs(node, [*node.inputs, *[ABSENT] * (port + 1 - len(node.inputs))])
        graph.set_input(node, port, value)
        _remove_if_unread(old)

    def replace(self, node: Node, value: Value) -> None:
        """Puts a new value in the place of a node's output, with its name."""
        _take_place(node.output, value)
        graph_of(node).erase(node)
        for old in node.inputs:
            _remove_if_unread(old)

    def change_op(self, node: Node, op: str, attrs: dict[str, Any], domain: str) -> None:
        """Puts a node of another op in the place of this one, with the same inputs and output names."""
        changed = self.add(node, op, *node.inputs, outputs=len(node.outputs), domain=domain, **attrs)
        for old, new in zip(node.outputs, changed.outputs, strict=True):
            _take_place(old, new)
        graph_of(node).erase(node)

    def reroute(self, readers: list[tuple[Node, int]], new: Value) -> None:
        for reader, port in readers:
            graph_of(reader).set_input(reader, port, new)

    def _store(self, name: str, tensor: Tensor) -> Value:
        return self.model.graph.add_constant(Value(self.names.fresh(name), tensor.type, tensor))


def graph_of(item: Node | Value) -> Graph:
    assert item.graph is not None
    return item.graph


def _take_place(old: Value, new: Value) -> None:
    graph_of(old).replace_uses(old, new)
    new.name, new.type, new.source = old.name, old.type, old.source


def _remove_if_unread(value: Value) -> None:
    """Removes a constant that nothing reads any more, also if a Constant or a Transpose provides it."""
    while not value.uses and value.graph is not None:
        if (node := value.produced_by("Constant", "Transpose")) is not None:
            value.graph.erase(node)
            value = node.input(0)
        elif value.const is not None:
            graph_of(value).remove_constant(value)
        else:
            return
