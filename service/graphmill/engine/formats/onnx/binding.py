"""Makes the names of values valid for ONNX before a model is written, so that rules need not care about names."""

from collections.abc import Callable
from functools import cache

from graphmill.engine.formats.onnx.framing import LARGE_BYTES
from graphmill.engine.formats.onnx.metadata import restore_parameters
from graphmill.engine.ir import Graph, Model, Node, Value
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.ops.schemas import schema_of


def bind_names(model: Model) -> None:
    """Sorts the nodes, gives each graph output its declared name, and renames values whose names collide."""
    names = cache(lambda: Names.of(model.graph))  # most models need no new name, and collecting all names is slow
    graphs = list(model.graph.graphs())
    for graph in graphs:
        restore_parameters(graph)
        _bind_outputs(graph, model, names)
    # An unknown op may look up the inputs and outputs of its subgraphs by name, so these names never change.
    opaque = [graph for graph in graphs if graph.parent is not None and schema_of(graph.parent, model) is None]
    fixed = {value for graph in opaque for value in (*graph.inputs, *graph.outputs)}
    for graph in opaque:
        _avoid_outer_names(graph, fixed, model, names)
    sort_graphs(model.graph)
    _rename_collisions(model.graph, set(), fixed, names)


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


def _avoid_outer_names(body: Graph, fixed: set[Value], model: Model, names: Callable[[], Names]) -> None:
    """Lets a subgraph keep the names of its inputs and outputs, though they may hide values of the graphs around it."""
    owner, outer = body.parent, body.outer
    assert owner is not None and outer is not None
    computed = {value.name for value in body.outputs if value not in body.inputs}
    around: Graph | None = outer
    while around is not None:  # ONNX lets an input hide an outer name, but not the output of a node
        for value in around.values():
            if value.name in computed and not (value in fixed or value in around.inputs or value.is_output):
                value.name = names().fresh(value.name)
        around = around.outer
    hidden = computed | {value.name for value in body.inputs}
    for value in owner.captures():
        if value.name in hidden:
            alias = _duplicate(value, outer, model, names)
            alias.name = names().fresh(value.name)
            for reader, port in list(value.uses):
                if reader is not owner and reader.within(outer) is owner:
                    outer.set_input(reader, port, alias)


def _rename_collisions(graph: Graph, visible: set[str], fixed: set[Value], names: Callable[[], Names]) -> None:
    """Renames each value whose name is already used in this graph or, as `visible` lists, in an outer graph."""
    defined = []
    # Inputs and outputs come first, so that they keep their names.
    for value in dict.fromkeys((*graph.inputs, *graph.outputs, *graph.values())):
        if value.name in visible and value not in fixed:
            value.name = names().fresh(value.name)
        if value.name and value.name not in visible:
            visible.add(value.name)
            defined.append(value.name)
    for value, slot in zip(graph.outputs, graph.output_slots, strict=True):
        slot.name = value.name
    for node in graph.nodes:
        if node.subgraphs:
            for subgraph in node.subgraphs.values():
                _rename_collisions(subgraph, visible, fixed, names)
    visible.difference_update(defined)
