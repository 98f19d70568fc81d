"""Copies nodes and graphs. Tensors, attributes and format records are immutable, so a copy shares them."""

from collections.abc import Iterable
from dataclasses import replace

from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.model import Model
from graphmill.engine.ir.node import Node, Value

ValueMap = dict[Value, Value]


def copy_value(value: Value) -> Value:
    """Returns a detached copy of a value, with no producer and no uses."""
    copy = Value(value.name, value.type, value.const)
    copy.default, copy.marks, copy.source = value.default, value.marks, value.source
    copy.metadata, copy.quantization = value.metadata, value.quantization
    return copy


def copy_nodes(nodes: Iterable[Node], mapping: ValueMap) -> list[Node]:
    """Returns detached copies of nodes, with their subgraphs and the control edges among them.

    A copy reads `mapping[value]` instead of each value in `mapping`. The copies' outputs are added to `mapping`.
    """
    originals = list(nodes)
    mapping.update((value, copy_value(value)) for node in originals for value in node.outputs)
    copies = {node: _copy_node(node, mapping) for node in originals}
    for node, copy in copies.items():
        if node.control_predecessors or node.control_successors:
            copy.control_predecessors = {copies[other]: None for other in node.control_predecessors if other in copies}
            copy.control_successors = {copies[other]: None for other in node.control_successors if other in copies}
    return list(copies.values())


def copy_graph(graph: Graph, mapping: ValueMap | None = None) -> Graph:
    """Returns a copy that can be edited on its own."""
    mapping = {} if mapping is None else mapping
    copy = Graph(graph.name)
    copy.source, copy.rewrites = graph.source, graph.rewrites[:]
    mapping.update((value, copy.add_input(copy_value(value))) for value in graph.inputs)
    mapping.update((value, copy.add_constant(copy_value(value))) for value in graph.constants)
    originals = graph.nodes
    copies = dict(zip(originals, copy_nodes(originals, mapping), strict=True))
    for node in copies.values():
        copy.add(node)
    copy.set_outputs([mapping.get(v, v) for v in graph.outputs], [copy_value(slot) for slot in graph.output_slots])
    for predecessor in graph.sink.control_predecessors:
        copy.add_control(copies[predecessor], copy.sink)
    return copy


def copy_model(model: Model) -> Model:
    return replace(model, graph=copy_graph(model.graph), opsets=dict(model.opsets), functions=dict(model.functions))


def _copy_node(node: Node, mapping: ValueMap) -> Node:
    copy = Node(
        node.name,
        node.op,
        [mapping.get(value, value) for value in node.inputs],
        [mapping[value] for value in node.outputs],
        node.attrs,
        node.domain,
        {name: copy_graph(subgraph, mapping) for name, subgraph in node.subgraphs.items()},
    )
    copy.overload, copy.marks, copy.changed_by, copy.source = node.overload, node.marks, node.changed_by, node.source
    copy.metadata = node.metadata
    return copy
