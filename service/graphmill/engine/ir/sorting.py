"""Sorts the nodes of a graph topologically."""

from graphmill.engine.dag.orders import CycleError, post_order
from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Node

_SHOWN_OF_A_CYCLE = 20


def stable(graph: Graph) -> list[Node]:
    """Returns the nodes in a topological order that stays close to the stored one.

    A node that is stored too late moves to just before the first node that needs it. A cycle raises an error.
    """
    done: dict[Node, None] = {}

    def waiting_for(node: Node) -> list[Node]:
        return [predecessor for predecessor in node.predecessors() if predecessor not in done]

    for node in graph.nodes:
        # The optimizer sorts very often, and most nodes are in order. Their inputs show that without building a list.
        if not (node.subgraphs or node.control_predecessors):
            for value in node.inputs:
                producer = value.producer
                if producer is not None and producer not in done and producer.graph is graph:
                    break
            else:
                done[node] = None
                continue
        if node not in done and waiting_for(node):
            try:
                done.update(dict.fromkeys(post_order(waiting_for, (node,))))
            except CycleError as cycle:
                raise cycle_error(cycle.nodes) from None
        done[node] = None
    return list(done)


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
