"""Adds and removes nodes while an interface changes. The rewriter cannot: it keeps the meaning of every value."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphmill.engine.ir import Array, Graph, Node, Tensor, Value
from graphmill.engine.ir.naming import Names


class NodeBuilder:
    """Adds nodes and constants to a graph, under fresh names that start with `prefix`."""

    def __init__(self, graph: Graph, prefix: str) -> None:
        self._graph, self._names, self._prefix = graph, Names.of(graph), prefix

    def _ints(self, numbers: Sequence[int]) -> Value:
        return self._constant(np.array(numbers, "int64"))

    def _constant(self, array: Array) -> Value:
        tensor = Tensor.of(array)
        return self._graph.add_constant(Value(self._names.fresh(f"{self._prefix}_sizes"), tensor.type, tensor))

    def _op(self, op: str, *inputs: Value, **attrs: Any) -> Value:
        name = self._names.fresh(f"{self._prefix}_{op}")
        return self._graph.add(Node(name, op, inputs, [Value(self._names.fresh(f"{name}_out"))], attrs)).output

    def _replace(self, old: Value, new: Value) -> None:
        """Gives a new value the readers and the name of an old one."""
        self._graph.replace_uses(old, new)
        old.name, new.name = new.name, old.name


def remove_unused(graph: Graph) -> None:
    """Removes the nodes and constants that no output needs. The nodes must be in topological order."""
    for node in reversed(graph.nodes):
        if not any(value.uses for value in node.outputs):
            graph.erase(node)
    for value in [value for value in graph.constants if not value.uses]:
        graph.remove_constant(value)
