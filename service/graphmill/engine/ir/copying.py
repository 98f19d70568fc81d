"""Copies of nodes and graphs. Tensors and format records are immutable, so even a deep copy shares them."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import replace

from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.model import Model
from graphmill.engine.ir.node import Node, Value
from graphmill.engine.ir.tensor import Tensor

ValueMap = dict[Value, Value]


def copy_value(value: Value) -> Value:
    """A detached twin, with no producer and no uses."""
    twin = Value(value.name, value.type, value.const)
    twin.default, twin.marks, twin.source = value.default, value.marks, value.source
    return twin


def copy_nodes(nodes: Iterable[Node], mapping: ValueMap, *, deep: bool = False) -> list[Node]:
    """Detached twins of nodes, with their subgraphs and the control edges among them.

    Each reads `mapping[value]` in place of a value that has an entry, and their outputs are entered there.
    """
    originals = list(nodes)
    mapping.update((value, copy_value(value)) for node in originals for value in node.outputs)
    twins = {node: _copy_node(node, mapping, deep) for node in originals}
    for node, twin in twins.items():
        twin.control_predecessors = {
            twins[predecessor]: None for predecessor in node.control_predecessors if predecessor in twins
        }
        twin.control_successors = {
            twins[successor]: None for successor in node.control_successors if successor in twins
        }
    return list(twins.values())


def copy_graph(graph: Graph, mapping: ValueMap | None = None, *, deep: bool = False) -> Graph:
    """A graph that can be edited without touching this one. A shallow copy shares attributes; a deep one does not."""
    mapping = {} if mapping is None else mapping
    twin = Graph(graph.name)
    twin.source = graph.source
    mapping.update((value, twin.add_input(copy_value(value))) for value in graph.inputs)
    mapping.update((value, twin.add_constant(copy_value(value))) for value in graph.constants)
    originals = graph.nodes
    twins = dict(zip(originals, copy_nodes(originals, mapping, deep=deep), strict=True))
    for node in twins.values():
        twin.add(node)
    twin.set_outputs([mapping.get(v, v) for v in graph.outputs], [copy_value(slot) for slot in graph.output_slots])
    for predecessor in graph.sink.control_predecessors:
        twin.add_control(twins[predecessor], twin.sink)
    return twin


def copy_model(model: Model, *, deep: bool = False) -> Model:
    graph = copy_graph(model.graph, deep=deep)
    return replace(model, graph=graph, opsets=dict(model.opsets), functions=dict(model.functions))


def _copy_node(node: Node, mapping: ValueMap, deep: bool) -> Node:
    attrs = node.attrs
    if deep:
        attrs = {name: item if isinstance(item, Tensor) else deepcopy(item) for name, item in attrs.items()}
    twin = Node(
        node.name,
        node.op,
        [mapping.get(value, value) for value in node.inputs],
        [mapping[value] for value in node.outputs],
        attrs,
        node.domain,
        {name: copy_graph(subgraph, mapping, deep=deep) for name, subgraph in node.subgraphs.items()},
    )
    twin.overload, twin.marks, twin.changed_by, twin.source = node.overload, node.marks, node.changed_by, node.source
    return twin
