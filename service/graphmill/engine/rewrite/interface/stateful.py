"""Changes the inputs and outputs of a graph that is not ONNX as the spec asks."""

from collections.abc import Sequence
from dataclasses import replace

from graphmill.engine.errors import InvalidSpecError, did_you_mean
from graphmill.engine.formats.graph_json.builder import set_targets
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.ops.stateful import variable_key
from graphmill.engine.shapes.sample_sizes import (
    DimChoices,
    named_dims,
    require_dim_names,
    require_fit,
    types_with_dims,
    with_choices,
)
from graphmill.engine.spec import JobSpec

_ONNX_KEYS = ("constants", "inputs", "rebatch", "rename", "io_types", "external_data")


def apply_interface(model: Model, spec: JobSpec) -> None:
    for key in _ONNX_KEYS:
        if getattr(spec, key):
            raise InvalidSpecError(f"{key}: this is only for ONNX models, and the input is a {model.dialect!r} graph")
    graph = model.graph
    _pin(graph, spec.input_shapes)
    require_dim_names(spec.dims, (value.type for node in graph.nodes for value in node.outputs))
    for value, type in types_with_dims(graph, spec.dims):
        value.type = type
    named_dims(_sized_values(graph, spec.sample_shapes, "sample_shapes", inputs_only=False), "sample_shapes")
    if spec.outputs is not None:
        cut_to_outputs(graph, spec.outputs)


def _sized_values(
    graph: Graph, given: DimChoices, field: str, *, inputs_only: bool
) -> dict[Value, tuple[int | str | None, ...]]:
    """Returns the spec's shapes by value. Raises if a shape does not fit the type that the graph declares."""
    sized = {}
    for name, sizes in given.items():
        value = _target(graph, name, field)
        if isinstance(value, Node) or (inputs_only and value.producer and not has_trait(value.producer, Trait.INPUT)):
            inputs = [node.name for node in graph.nodes if has_trait(node, Trait.INPUT)]
            raise InvalidSpecError(f"{field}: {name!r} is not an input; the inputs are {inputs[:20]}")
        require_fit(value.type.shape, sizes, field, repr(name))
        sized[value] = tuple(sizes)
    return sized


def cut_to_outputs(graph: Graph, names: Sequence[str]) -> None:
    """Keeps only what these values or nodes depend on. Other side effects and unneeded inputs are removed."""
    targets = list(dict.fromkeys(_target(graph, name, "outputs") for name in names))
    set_targets(graph, [t for t in targets if isinstance(t, Value)], [t for t in targets if isinstance(t, Node)])
    for node in reversed(graph.nodes):
        if not node.control_successors and not any(value.uses for value in node.outputs):
            graph.erase(node)
    variables = [node for node in graph.all_nodes() if has_trait(node, Trait.VARIABLE)]
    kept = {name for node in variables for name in (node.name, variable_key(node))}
    for value in (value for node in graph.all_nodes() for value in node.outputs):
        if value.marks.assign_var_name and value.marks.assign_var_name not in kept:
            value.marks = replace(value.marks, assign_var_name=None)


def _target(graph: Graph, text: str, field: str) -> Value | Node:
    """Looks up `node:port` or `node`. A node's name stands for its first output, if it has outputs."""
    name, _, port = text.rpartition(":")
    if (node := graph.node(name)) is not None and port.isdecimal() and len(port) < 10:
        if int(port) >= len(node.outputs):
            raise InvalidSpecError(f"{field}: {text!r} has a bad port: {name!r} has {len(node.outputs)} outputs")
        return node.outputs[int(port)]
    if (node := graph.node(text)) is None:
        raise InvalidSpecError(
            f"{field}: the main graph has no node {text!r}{did_you_mean(text, (n.name for n in graph.nodes))}"
        )
    return node.output if node.outputs and not has_trait(node, Trait.NO_OUTPUTS) else node


def _pin(graph: Graph, shapes: DimChoices) -> None:
    """Gives inputs the chosen dims. Nothing is inferred for these ops, so sizes spread only by dim name."""
    sized = _sized_values(graph, shapes, "input_shapes", inputs_only=True)
    named = named_dims(sized, "input_shapes")
    for value, sizes in sized.items():
        value.type = with_choices(value.type, sizes)
    for value, type in types_with_dims(graph, named):
        value.type = type
