"""Makes the names of values valid for ONNX before a model is written, so that rules need not care about names."""

from collections.abc import Callable
from functools import cache

from graphmill.engine.formats.onnx.framing import LARGE_BYTES
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.sorting import sort_graphs


def bind_names(model: Model) -> None:
    """Sorts the nodes, gives each graph output its declared name, and renames values whose names collide."""
    names = cache(lambda: Names.of(model.graph))  # most models need no new name, and collecting all names is slow
    for graph in list(model.graph.graphs()):
        _bind_outputs(graph, model, names)
    sort_graphs(model.graph)
    _rename_collisions(model.graph, set(), names)


def can_stand_as_output(value: Value, graph: Graph) -> bool:
    """Returns whether the value can take the name of a graph output without an Identity node in between."""
    return value.graph is graph and value.default is None and value not in graph.inputs and not value.is_output


def _bind_outputs(graph: Graph, model: Model, names: Callable[[], Names]) -> None:
    """Renames each output value to the name of its slot. A value that must keep its name is duplicated first."""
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


def _duplicate(value: Value, graph: Graph, model: Model, names: Callable[[], Names]) -> Value:
    """Returns a new value with the same content: a copy of a small constant, or else the output of an Identity."""
    if value.const is not None and value.const.nbytes < LARGE_BYTES and model.ir_version >= 4:
        return graph.add_constant(Value(type=value.type, const=value.const))
    return graph.add(Node(names().fresh("Identity"), "Identity", [value], [Value(type=value.type)])).output


def _rename_collisions(graph: Graph, visible: set[str], names: Callable[[], Names]) -> None:
    """Renames each value whose name is already used in this graph or, as `visible` lists, in an outer graph."""
    defined = []
    # Inputs and outputs come first, so that they keep their names.
    for value in dict.fromkeys((*graph.inputs, *graph.outputs, *graph.values())):
        if value.name in visible:
            value.name = names().fresh(value.name)
        if value.name:
            visible.add(value.name)
            defined.append(value.name)
    for value, slot in zip(graph.outputs, graph.output_slots, strict=True):
        slot.name = value.name
    for node in graph.nodes:
        if node.subgraphs:
            for subgraph in node.subgraphs.values():
                _rename_collisions(subgraph, visible, names)
    visible.difference_update(defined)
