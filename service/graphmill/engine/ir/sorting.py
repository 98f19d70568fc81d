"""Sorts the nodes of a graph topologically."""

from collections.abc import Sequence

from graphmill.engine.dag.orders import CycleError, OrderKind, input_order_error, leading_nodes, post_order, topological
from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Node
from graphmill.engine.ops import stateful as ops

_SHOWN_OF_A_CYCLE = 20


def stable(graph: Graph) -> list[Node]:
    """Returns the nodes in a topological order that stays close to the stored one.

    A node that is stored too late moves to just before the first node that needs it. A cycle raises an error.
    """
    nodes = graph.nodes
    count = _count_in_order(graph, nodes)
    if count == len(nodes):
        return nodes
    rest = nodes[count:]
    number = {node: index for index, node in enumerate(rest)}
    predecessors = [[number[other] for other in node.predecessors() if other in number] for node in rest]
    try:
        return nodes[:count] + [rest[index] for index in post_order(predecessors, range(len(rest)))]
    except CycleError as cycle:
        raise cycle_error([rest[index] for index in cycle.nodes]) from None


def _count_in_order(graph: Graph, nodes: list[Node]) -> int:
    """Returns how many nodes at the start of the list come after all their predecessors.

    The optimizer calls this very often, so it reads a plain node's inputs without building a list of predecessors.
    """
    seen: set[Node] = set()
    for node in nodes:
        if node.subgraphs or node.control_predecessors:
            if not seen.issuperset(node.predecessors()):
                return len(seen)
        else:
            for value in node.inputs:
                producer = value.producer
                if producer is not None and producer not in seen and producer.graph is graph:
                    return len(seen)
        seen.add(node)
    return len(seen)


def sort_graphs(root: Graph) -> None:
    """Stores the nodes of a graph, and of all its subgraphs, in topological order."""
    for graph in root.graphs():
        graph.reorder(stable(graph))


def cycle_error(cycle: list[Node]) -> InvalidGraphError:
    """Returns the error for a cycle in which each node feeds the next, and the last feeds the first."""
    names = [repr(node.name) for node in cycle[:_SHOWN_OF_A_CYCLE]]
    if len(cycle) > _SHOWN_OF_A_CYCLE:
        names.append(f"({len(cycle) - _SHOWN_OF_A_CYCLE} more)")
    return InvalidGraphError(f"the graph has a cycle: {' -> '.join([*names, names[0]])}")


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
        if ops.is_in(node, ops.INPUTS):
            found[node.name] = [node]
        elif graph.inputs and not node.predecessors():
            for value in node.reads():
                if value.home is graph and value.name in found:
                    found[value.name].append(node)
    return found
