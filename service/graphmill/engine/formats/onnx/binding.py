"""Gives values the names that ONNX needs, which rewrites are free to ignore."""

from graphmill.engine.formats.onnx.framing import LARGE_BYTES
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.sorting import sort_graphs


def bind_names(model: Model) -> None:
    """Make the graph one that ONNX can spell: sorted, each output under its own name, and no name hiding another."""
    names = Names.of(model.graph)
    for graph in list(model.graph.graphs()):
        _bind_outputs(graph, model, names)
    sort_graphs(model.graph)
    _separate_names(model.graph, set(), names)


def can_stand_as_output(value: Value, graph: Graph) -> bool:
    """Whether a value could take an output's name without an Identity between."""
    return value.graph is graph and value.default is None and value not in graph.inputs and not value.is_output


def _bind_outputs(graph: Graph, model: Model, names: Names) -> None:
    slots = graph.output_slots
    named = {v for v, slot in zip(graph.outputs, slots, strict=True) if v.name == slot.name and v.graph is graph}
    fixed = {*graph.inputs, *named}
    bound: dict[str, Value] = {}
    for port, slot in enumerate(slots):
        value = bound.get(slot.name) or graph.outputs[port]
        if slot.name not in bound and not (value in named and value.name == slot.name):
            if value.graph is not graph or value in fixed or value.default is not None:
                value = _duplicate(value, graph, model, names)
            value.name = slot.name
            fixed.add(value)
        bound[slot.name] = value
        graph.set_input(graph.sink, port, value)


def _duplicate(value: Value, graph: Graph, model: Model, names: Names) -> Value:
    if value.const is not None and value.const.nbytes < LARGE_BYTES and model.ir_version >= 4:
        return graph.add_constant(Value(type=value.type, const=value.const))
    return graph.add(Node(names.fresh("Identity"), "Identity", [value], [Value(type=value.type)])).output


def _separate_names(graph: Graph, visible: set[str], names: Names) -> None:
    defined = []
    for value in dict.fromkeys((*graph.inputs, *graph.outputs, *graph.values())):  # the interface keeps its names
        if value.name in visible:
            value.name = names.fresh(value.name)
        if value.name:
            visible.add(value.name)
            defined.append(value.name)
    for value, slot in zip(graph.outputs, graph.output_slots, strict=True):
        slot.name = value.name
    for node in graph.nodes:
        for subgraph in node.subgraphs.values():
            _separate_names(subgraph, visible, names)
    visible.difference_update(defined)
