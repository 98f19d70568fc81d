"""Topological orders of numbered nodes, for the pipeline and for queries. Importing this loads no model library."""

from collections import deque
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from graphmill.engine.dag.frozen import Adjacency, successors_of
from graphmill.engine.errors import InvalidSpecError

OrderKind = Literal["stable", "bfs", "dfs", "rdfs"]
_UNSEEN, _ON_PATH, _FINISHED = range(3)


class CycleError(Exception):
    """`nodes` each feed the next, and the last feeds the first."""

    def __init__(self, nodes: list[int]) -> None:
        self.nodes = nodes


def topological(leaders: Adjacency, by: OrderKind, *, reverse: bool = False, first: Sequence[int] = ()) -> list[int]:
    """Nodes are numbered in stored order, which breaks every tie. Those in `first` keep their order there.

    `leaders` has each node's predecessors in port order. `reverse` takes the successors of a node last to first.
    """
    ranked, everything = list(leaders), range(len(leaders))
    if by in ("stable", "rdfs") or any(leaders[node] for node in first):  # otherwise they are taken in turn anyway
        for earlier, later in pairwise(first):
            ranked[later] = [earlier, *leaders[later]]
    if by == "stable":
        return post_order(ranked, everything)
    if by == "rdfs":
        sinks = [node for node, followers in enumerate(successors_of(leaders)) if not followers]
        return post_order(ranked, [*sinks, *everything])
    order = _ready_first(ranked, first, depth_first=by == "dfs", reverse=reverse)
    return order if len(order) == len(leaders) else post_order(ranked, everything)  # which finds the cycle


def post_order(edges: Adjacency, starts: Iterable[int], *, allow_cycles: bool = False) -> list[int]:
    """Returns the nodes that `starts` reach, in the order in which a depth-first search finishes them.

    If `edges` holds predecessors, the result is a topological order. A cycle raises `CycleError`, unless it is allowed.
    """
    states, finished = [_UNSEEN] * len(edges), []
    for start in starts:
        if states[start] != _UNSEEN:
            continue
        states[start], path = _ON_PATH, [(start, iter(edges[start]))]
        while path:
            for neighbour in path[-1][1]:
                state = states[neighbour]
                if state == _UNSEEN:
                    states[neighbour] = _ON_PATH
                    path.append((neighbour, iter(edges[neighbour])))
                    break
                if state == _ON_PATH and not allow_cycles:
                    nodes = [node for node, _ in path]
                    raise CycleError(nodes[nodes.index(neighbour) :][::-1])
            else:
                node = path.pop()[0]
                states[node] = _FINISHED
                finished.append(node)
    return finished


def input_order_error(names: Sequence[str]) -> InvalidSpecError:
    return InvalidSpecError(f"order.inputs: the graph's own edges do not allow that order: see {list(names[:20])}")


def leading_nodes(inputs: dict[str, list[int]], names: Sequence[str]) -> list[int]:
    """The start nodes of the named inputs, given those of each input."""
    for name in names:
        if name not in inputs:
            raise InvalidSpecError(f"order.inputs: the graph has no input {name!r}; its inputs are {list(inputs)[:20]}")
    return list(dict.fromkeys(node for name in names for node in inputs[name]))


def _ready_first(leaders: Adjacency, first: Sequence[int], *, depth_first: bool, reverse: bool) -> list[int]:
    followers, waiting = successors_of(leaders), [len(needed) for needed in leaders]
    ready = deque(node for node in dict.fromkeys([*first, *range(len(leaders))]) if not waiting[node])
    order = []
    while ready:
        order.append(node := ready.popleft())
        freed = []
        for follower in reversed(followers[node]) if reverse else followers[node]:
            waiting[follower] -= 1
            if not waiting[follower]:
                freed.append(follower)
        if depth_first:
            ready.extendleft(reversed(freed))
        else:
            ready.extend(freed)
    return order
