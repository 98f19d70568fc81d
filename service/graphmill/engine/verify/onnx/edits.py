"""Changes the inputs and outputs of a temporary copy of a model. These edits never reach a job's result."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from graphmill.engine.ir import Graph, Model, Node, TensorType, Value
from graphmill.engine.ir.naming import Names


def expose(model: Model, tensors: Collection[str]) -> None:
    """Adds these tensors of the main graph to its outputs."""
    graph = model.graph
    outputs = {slot.name for slot in graph.output_slots}
    added = [value for value in graph.values() if value.name in tensors and value.name not in outputs]
    graph.set_outputs([*graph.outputs, *added], [*graph.output_slots, *(Value(value.name) for value in added)])


def read_from_inputs(model: Model, inputs: Mapping[str, Value]) -> None:
    """Exposes each tensor named in `inputs`, and makes its readers read the given new graph input instead."""
    graph = model.graph
    expose(model, inputs)
    for value in list(graph.values()):
        if value.name in inputs:
            added = graph.add_input(Value(inputs[value.name].name, inputs[value.name].type))
            redirect([use for use in value.uses if use[0] is not graph.sink], added)


def keep_outputs(model: Model, names: Collection[str]) -> None:
    """Removes all other outputs, and the nodes and constants that the remaining outputs do not need."""
    graph = model.graph
    kept = [(value, slot) for value, slot in zip(graph.outputs, graph.output_slots, strict=True) if slot.name in names]
    inputs = set(graph.inputs)
    slots = [value if value in inputs and value.name == slot.name else slot for value, slot in kept]
    graph.set_outputs([value for value, _ in kept], slots)
    for node in reversed(graph.nodes):
        if not any(value.uses for value in node.outputs):
            graph.erase(node)
    for value in [value for value in graph.constants if not value.uses]:
        graph.remove_constant(value)


def redirect(uses: Iterable[tuple[Node, int]], value: Value) -> None:
    """Makes each of these nodes read `value` at the given port."""
    for reader, port in uses:
        if reader.graph is not None:
            reader.graph.set_input(reader, port, value)


def add_node(graph: Graph, names: Names, op: str, *inputs: Value, **attrs: Any) -> Value:
    return graph.add(Node(names.fresh(op), op, inputs, [Value(names.fresh("jitter"), TensorType())], attrs)).output
