"""Topological and depth-first orders of numbered nodes."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Literal, TypeVar

from graphmill.engine.dag.frozen import Adjacency, successors_of
from graphmill.engine.errors import InvalidSpecError

OrderKind = Literal["stable", "bfs", "dfs", "rdfs"]
_Vertex = TypeVar("_Vertex")


class CycleError(Exception):
    """The graph has a cycle. Each of `nodes` feeds the next, and the last feeds the first."""

    def __init__(self, nodes: list[Any]) -> None:
        self.nodes = nodes


def topological(
    predecessors: Adjacency, by: OrderKind, *, reverse: bool = False, first: Sequence[int] = ()
) -> list[int]:
    """Returns a topological order of the kind `by`. Ties go to the node with the lower number.

    `predecessors` lists those of each node in port order. The nodes in `first` keep the order that they have there.
    With `reverse`, the successors of a node are visited from last to first.
    """
    ranked, everything = list(predecessors), range(len(predecessors))
    # Kahn's algorithm starts with `first` in the given order, so it needs extra edges only if one of them must wait.
    if by in ("stable", "rdfs") or any(predecessors[node] for node in first):
        for earlier, later in pairwise(first):
            ranked[later] = [earlier, *predecessors[later]]
    if by == "stable":
        return post_order(ranked.__getitem__, everything)
    if by == "rdfs":
        sinks = [node for node, successors in enumerate(successors_of(predecessors)) if not successors]
        return post_order(ranked.__getitem__, [*sinks, *everything])
    order = _ready_first(ranked, first, depth_first=by == "dfs", reverse=reverse)
    # If nodes are missing, there is a cycle, and the depth-first search reports it.
    return order if len(order) == len(predecessors) else post_order(ranked.__getitem__, everything)


def post_order(
    neighbours: Callable[[_Vertex], Iterable[_Vertex]], starts: Iterable[_Vertex], *, allow_cycles: bool = False
) -> list[_Vertex]:
    """Returns the nodes that `starts` reach, in the order in which a depth-first search finishes them.

    If `neighbours` gives predecessors, the result is a topological order. A cycle raises `CycleError`, unless it is
    allowed. The nodes need not be numbers, so a caller can search a small part of a graph without numbering all of it.
    """
    is_on_path: dict[_Vertex, bool] = {}
    finished = []
    for start in starts:
        if start in is_on_path:
            continue
        is_on_path[start], path = True, [(start, iter(neighbours(start)))]
        while path:
            for neighbour in path[-1][1]:
                if neighbour not in is_on_path:
                    is_on_path[neighbour] = True
                    path.append((neighbour, iter(neighbours(neighbour))))
                    break
                if not allow_cycles and is_on_path[neighbour]:
                    nodes = [node for node, _ in path]
                    raise CycleError(nodes[nodes.index(neighbour) :][::-1])
            else:
                node = path.pop()[0]
                is_on_path[node] = False
                finished.append(node)
    return finished


def input_order_error(names: Sequence[str]) -> InvalidSpecError:
    """Returns the error for a requested order of inputs that would close a cycle through these nodes."""
    return InvalidSpecError(f"order.inputs: the graph's own edges do not allow that order: see {list(names[:20])}")


def leading_nodes(inputs: dict[str, list[int]], names: Sequence[str]) -> list[int]:
    """Returns the start nodes of the named inputs, in the order of `names`. `inputs` has those of every input."""
    for name in names:
        if name not in inputs:
            raise InvalidSpecError(f"order.inputs: the graph has no input {name!r}; its inputs are {list(inputs)[:20]}")
    return list(dict.fromkeys(node for name in names for node in inputs[name]))


def _ready_first(predecessors: Adjacency, first: Sequence[int], *, depth_first: bool, reverse: bool) -> list[int]:
    """Returns the order of Kahn's algorithm. The nodes on a cycle and after it are left out."""
    successors, waiting = successors_of(predecessors), [len(needed) for needed in predecessors]
    ready = deque(node for node in dict.fromkeys([*first, *range(len(predecessors))]) if not waiting[node])
    order = []
    while ready:
        order.append(node := ready.popleft())
        freed = []
        for successor in reversed(successors[node]) if reverse else successors[node]:
            waiting[successor] -= 1
            if not waiting[successor]:
                freed.append(successor)
        if depth_first:
            ready.extendleft(reversed(freed))
        else:
            ready.extend(freed)
    return order
