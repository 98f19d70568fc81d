"""Changes the inputs and outputs of an ONNX model as the spec asks."""

from collections.abc import Sequence
from difflib import get_close_matches

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model, TensorType, Value
from graphmill.engine.shapes import fact_of, infer_model, planning_types
from graphmill.engine.shapes.planning import type_of
from graphmill.engine.shapes.sample_sizes import Sizes, bound_symbols, with_dims
from graphmill.engine.spec import JobSpec


def apply_interface(model: Model, spec: JobSpec) -> None:
    if spec.input_shapes:
        pin_inputs(model, spec.input_shapes)
    bound_symbols(model, spec.sample_shapes, "sample_shapes")
    if spec.outputs is not None:
        cut_to_outputs(model, spec.outputs)


def pin_inputs(model: Model, shapes: Sizes) -> None:
    """Gives these inputs static shapes. A named dim gets its size in all other inputs too."""
    named = bound_symbols(model, shapes, "input_shapes")
    for value in model.graph.inputs:
        if value.name in shapes:
            if value.type.dtype is None or (value.default and list(value.default.shape) != list(shapes[value.name])):
                raise InvalidSpecError(f"input_shapes: {value.name!r} is not a tensor, or its default has other dims")
            value.type = TensorType(value.type.dtype, tuple(shapes[value.name]))
        else:
            value.type = with_dims(value.type, named)
    declare_proved_sizes(model)


def declare_proved_sizes(model: Model) -> None:
    """Writes the sizes that follow from the inputs into the declared types of outputs and intermediate tensors."""
    infer_model(model)
    for graph in model.graph.graphs():
        inner = [(value, value) for node in graph.nodes for value in node.outputs]
        for declared, value in (*inner, *zip(graph.output_slots, graph.outputs, strict=True)):
            proved, hint = type_of(fact_of(value)).shape, declared.type.shape
            if proved is not None and declared.type.dtype is not None:
                names = hint if hint is not None and len(hint) == len(proved) else proved
                dims = (dim if isinstance(dim, int) else name for dim, name in zip(proved, names, strict=True))
                declared.type = TensorType(declared.type.dtype, tuple(dims))


def cut_to_outputs(model: Model, names: Sequence[str]) -> None:
    """Makes these tensors the outputs, and removes the nodes, constants and inputs that they do not need."""
    graph = model.graph
    by_name = {value.name: value for value in graph.values() if value.name}
    for name in names:
        if name not in by_name:
            hint = "".join(f"; did you mean {match!r}?" for match in get_close_matches(name, list(by_name)[:20000], 1))
            raise InvalidSpecError(f"outputs: the main graph has no tensor {name!r}{hint}")
    values = [by_name[name] for name in dict.fromkeys(names)]
    declared, types = {slot.name: slot for slot in graph.output_slots}, planning_types(model, hints=False)
    graph.set_outputs(values, [declared.get(value.name) or _declare_output(value, types[value]) for value in values])
    for node in reversed(graph.nodes):
        if not any(value.uses for value in node.outputs):
            graph.erase(node)
    for value in [value for value in graph.constants if not value.uses]:
        graph.remove_constant(value)
    graph.inputs = [value for value in graph.inputs if value.uses]


def _declare_output(value: Value, proved: TensorType) -> Value:
    """Declares a new output. The value's declared type may be outdated, so only its dtype and rank are used."""
    hint = value.type
    shape = proved.shape if proved.shape is not None or hint.shape is None else (None,) * len(hint.shape)
    slot = Value(value.name, TensorType(proved.dtype or hint.dtype, shape))
    slot.source = value.source
    if slot.type.dtype is None and slot.source is None:
        raise InvalidSpecError(f"outputs: the type of {value.name!r} cannot be inferred; declare it in the model")
    return slot
