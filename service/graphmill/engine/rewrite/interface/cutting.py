"""Cuts an ONNX model at tensors that become its inputs and outputs."""

from collections.abc import Mapping, Sequence

from graphmill.engine.errors import InvalidSpecError, did_you_mean
from graphmill.engine.ir import Graph, Model, TensorType, Value
from graphmill.engine.ir.naming import Names
from graphmill.engine.rewrite.interface.editing import remove_unused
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
