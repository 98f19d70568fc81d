"""Orders in which a graph's nodes can run."""

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.node import Node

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
            node, leaders = next(reversed(path.items()))
            leader = next((leader for leader in leaders if leader not in done), None)
            if leader is None:
                done[path.popitem()[0]] = None
            elif leader in path:
                trail = list(path)
                raise cycle_error([node, *reversed(trail[trail.index(leader) : -1])])
            else:
                path[leader] = iter(leader.predecessors())
    return list(done)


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
