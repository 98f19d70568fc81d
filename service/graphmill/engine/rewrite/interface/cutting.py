"""Cuts an ONNX model at tensors that become its inputs and outputs, and removes what it then no longer needs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphmill.engine.errors import InvalidSpecError, did_you_mean
from graphmill.engine.ir import Array, Graph, Model, Node, Tensor, TensorType, Value
from graphmill.engine.ir.naming import Names
from graphmill.engine.shapes.planning import planning_types


def cut(model: Model, inputs: Sequence[str] | None, outputs: Sequence[str] | None) -> None:
    """Makes these tensors inputs and outputs, and removes the nodes, constants and inputs that are no longer needed."""
    if inputs is None and outputs is None:
        return
    graph, types = model.graph, planning_types(model, hints=False)
    new_inputs = _find(graph, inputs or (), "inputs")
    # Without `outputs`, an input that the model never read is not one that "only the new inputs needed".
    kept = [value for value in graph.inputs if outputs is None and not value.uses]
    if outputs is not None:
        values, slots = _find(graph, outputs, "outputs"), {slot.name: slot for slot in graph.output_slots}
        graph.set_outputs(values, [slots.get(value.name) or _declare(value, types, "outputs") for value in values])
    names = Names.of(graph)
    added = [value if value in graph.inputs else _read_from_input(graph, value, types, names) for value in new_inputs]
    remove_unused(graph)
    if unread := [value.name for value in added if not value.uses]:
        raise InvalidSpecError(f"inputs: no output needs {unread[0]!r} once the model is cut")
    graph.inputs = list(dict.fromkeys([*added, *(value for value in graph.inputs if value.uses or value in kept)]))


def _find(graph: Graph, names: Sequence[str], field: str) -> list[Value]:
    by_name = {value.name: value for value in graph.values() if value.name}
    for name in names:
        if name not in by_name:
            raise InvalidSpecError(f"{field}: the main graph has no tensor {name!r}{did_you_mean(name, by_name)}")
    return [by_name[name] for name in dict.fromkeys(names)]


def _read_from_input(graph: Graph, value: Value, types: Mapping[Value, TensorType], names: Names) -> Value:
    """Returns a new input that takes over the value's name and readers."""
    added = graph.add_input(_declare(value, types, "inputs"))
    graph.replace_uses(value, added)
    value.name = names.fresh(value.name)  # its node stays if another output of the node is still read
    return added


def _declare(value: Value, types: Mapping[Value, TensorType], field: str) -> Value:
    """Declares a new input or output. A declared type may be outdated, so only its dtype and rank are used."""
    hint, proved = value.type, types[value]
    shape = proved.shape if proved.shape is not None or hint.shape is None else (None,) * len(hint.shape)
    declared = Value(value.name, TensorType(proved.dtype or hint.dtype, shape))
    declared.source = value.source
    if declared.type.dtype is None and declared.source is None:
        raise InvalidSpecError(f"{field}: the type of {value.name!r} cannot be inferred; declare it in the model")
    return declared


class NodeBuilder:
    """Adds nodes and constants to a graph, under fresh names. The rewriter cannot: it keeps every value's meaning."""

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
