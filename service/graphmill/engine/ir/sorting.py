"""Orders in which a graph's nodes can run."""

from collections.abc import Sequence

from graphmill.engine.dag.orders import CycleError, OrderKind, input_order_error, leading_nodes, topological
from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Node
from graphmill.engine.ops import stateful as ops

_SHOWN_OF_A_CYCLE = 20


def stable(graph: Graph) -> list[Node]:
    """The stored order if it can run. Otherwise each late node moves up to just before the first that needs it."""
    done: dict[Node, None] = {}
    for start in graph.nodes:
        if start in done:
            continue
        waiting = [node for node in start.predecessors() if node not in done]
        if not waiting:
            done[start] = None
            continue
        path = {start: iter(waiting)}
        while path:
            node, predecessors = next(reversed(path.items()))
            predecessor = next((predecessor for predecessor in predecessors if predecessor not in done), None)
            if predecessor is None:
                done[path.popitem()[0]] = None
            elif predecessor in path:
                trail = list(path)
                raise cycle_error([node, *reversed(trail[trail.index(predecessor) : -1])])
            else:
                path[predecessor] = iter(predecessor.predecessors())
    return list(done)


def ordered(graph: Graph, by: OrderKind, *, reverse: bool = False, inputs: Sequence[str] = ()) -> list[Node]:
    """The nodes of one graph in a runnable order of this kind, with the named inputs in the order given."""
    nodes = graph.nodes
    number = {node: index for index, node in enumerate(nodes)}
    predecessors = [[number[predecessor] for predecessor in node.predecessors()] for node in nodes]
    starts = {name: [number[node] for node in found] for name, found in input_nodes(graph).items()} if inputs else {}
    try:
        return [nodes[i] for i in topological(predecessors, by, reverse=reverse, first=leading_nodes(starts, inputs))]
    except CycleError as cycle:
        stable(graph)  # raises if the cycle is the graph's own
        raise input_order_error([nodes[index].name for index in cycle.nodes]) from None


def input_nodes(graph: Graph) -> dict[str, list[Node]]:
    """For each input its node. ONNX's have none, so there it is the start nodes that read it."""
    found: dict[str, list[Node]] = {value.name: [] for value in graph.inputs}
    for node in graph.nodes:
        if ops.is_in(node, ops.INPUTS):
            found[node.name] = [node]
        elif graph.inputs and not node.predecessors():
            for value in node.reads():
                if value.home is graph and value.name in found:
                    found[value.name].append(node)
    return found


def sort_graphs(root: Graph) -> None:
    """Store every graph's nodes in a runnable order."""
    for graph in root.graphs():
        graph.reorder(stable(graph))


def cycle_error(cycle: list[Node]) -> InvalidGraphError:
    """`cycle` lists nodes that each feed the next, and the last feeds the first."""
    names = [repr(node.name) for node in cycle[:_SHOWN_OF_A_CYCLE]]
    if len(cycle) > _SHOWN_OF_A_CYCLE:
        names.append(f"({len(cycle) - _SHOWN_OF_A_CYCLE} more)")
    return InvalidGraphError(f"the graph has a cycle: {' -> '.join([*names, names[0]])}")
