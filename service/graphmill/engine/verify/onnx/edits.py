"""Edits temporary copies of a model, to look inside it or to disturb it. These edits never reach a job's result."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

from graphmill.engine.ir import Graph, Model, Node, TensorType, Value
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.sorting import stable
from graphmill.engine.shapes import dtype_of, shape_of
from graphmill.engine.shapes.inference import end_inference, infer_model


class InferredTypes:
    """Keeps what one shape inference found about a model, so that all its edited copies can use it."""

    def __init__(self, model: Model) -> None:
        infer_model(model)
        values = [value for graph in model.graph.graphs() for value in graph.values()]
        self._dtypes = {value: dtype_of(value) or value.type.dtype for value in values}
        self._shapes = {value: shape_of(value) for value in values}
        end_inference(model)

    def dtype(self, value: Value) -> str | None:
        """Returns the inferred dtype, or else the declared one."""
        return self._dtypes[value]

    def shape_key(self, value: Value) -> Hashable:
        """Returns a key that is equal for two values only if their shapes are provably the same."""
        shape = self._shapes[value]
        return value if shape is None else shape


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
    for node in reversed(stable(graph)):  # an earlier edit may have stored its nodes last
        if not any(value.uses for value in node.outputs):
            graph.erase(node)
    for value in [value for value in graph.constants if not value.uses]:
        graph.remove_constant(value)


def redirect(uses: Iterable[tuple[Node, int]], value: Value) -> None:
    """Makes each of these nodes read `value` at the given port."""
    for reader, port in uses:
        if reader.graph is not None:
            reader.graph.set_input(reader, port, value)


def stand_in_for(value: Value, readers: Iterable[tuple[Node, int]], other: Value) -> None:
    """Gives another value this one's name and these of its readers."""
    other.name, value.name = value.name, other.name
    redirect(readers, other)


def add_node(graph: Graph, names: Names, op: str, *inputs: Value, **attrs: Any) -> Value:
    return graph.add(Node(names.fresh(op), op, inputs, [Value(names.fresh("jitter"), TensorType())], attrs)).output
