"""Computes the running orders that a job or a query can ask for."""

from collections.abc import Sequence

from graphmill.engine.dag.orders import CycleError, OrderKind, input_order_error, leading_nodes, topological
from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Node
from graphmill.engine.ir.sorting import stable
from graphmill.engine.ops import Trait, has_trait


def ordered(graph: Graph, by: OrderKind, *, reverse: bool = False, inputs: Sequence[str] = ()) -> list[Node]:
    """Returns the nodes of one graph in a topological order of the kind `by`, with `inputs` in the order given."""
    nodes = graph.nodes
    number = {node: index for index, node in enumerate(nodes)}
    predecessors = [[number[predecessor] for predecessor in node.predecessors()] for node in nodes]
    starts = {name: [number[node] for node in found] for name, found in input_nodes(graph).items()} if inputs else {}
    try:
        return [nodes[i] for i in topological(predecessors, by, reverse=reverse, first=leading_nodes(starts, inputs))]
    except CycleError as cycle:
        stable(graph)  # raises if the graph has a cycle even without the requested order
        raise input_order_error([nodes[index].name for index in cycle.nodes]) from None


def input_nodes(graph: Graph) -> dict[str, list[Node]]:
    """Returns the node of each graph input. An ONNX input has no node, so it gets the start nodes that read it."""
    found: dict[str, list[Node]] = {value.name: [] for value in graph.inputs}
    for node in graph.nodes:
        if has_trait(node, Trait.INPUT):
            found[node.name] = [node]
        elif graph.inputs and not node.predecessors():
            for value in node.reads():
                if value.home is graph and value.name in found:
                    found[value.name].append(node)
    return found
