"""Topological orders of numbered nodes, for the pipeline and for queries. Importing this loads no model library."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from graphmill.engine.errors import InvalidSpecError

OrderKind = Literal["stable", "bfs", "dfs", "rdfs"]
Adjacency = Sequence[Sequence[int]]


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
        return _post_order(ranked, everything)
    if by == "rdfs":
        sinks = [node for node, followers in enumerate(_followers(leaders)) if not followers]
        return _post_order(ranked, [*sinks, *everything])
    order = _ready_first(ranked, first, depth_first=by == "dfs", reverse=reverse)
    return order if len(order) == len(leaders) else _post_order(ranked, everything)  # which finds the cycle


def input_order_error(names: Sequence[str]) -> InvalidSpecError:
    return InvalidSpecError(f"order.inputs: the graph's own edges do not allow that order: see {list(names[:20])}")


def leading_nodes(inputs: dict[str, list[int]], names: Sequence[str]) -> list[int]:
    """The start nodes of the named inputs, given those of each input."""
    for name in names:
        if name not in inputs:
            raise InvalidSpecError(f"order.inputs: the graph has no input {name!r}; its inputs are {list(inputs)[:20]}")
    return list(dict.fromkeys(node for name in names for node in inputs[name]))


def _followers(leaders: Adjacency) -> list[list[int]]:
    followers: list[list[int]] = [[] for _ in leaders]
    for node, needed in enumerate(leaders):
        for leader in needed:
            followers[leader].append(node)
    return followers


def _ready_first(leaders: Adjacency, first: Sequence[int], *, depth_first: bool, reverse: bool) -> list[int]:
    followers, waiting = _followers(leaders), [len(needed) for needed in leaders]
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


def _post_order(leaders: Adjacency, starts: Sequence[int]) -> list[int]:
    done: dict[int, None] = {}
    for start in starts:
        if start in done:
            continue
        path, pending, on_path = [start], [iter(leaders[start])], {start}
        while path:
            leader = next((leader for leader in pending[-1] if leader not in done), None)
            if leader is None:
                pending.pop()
                done[path.pop()] = None
            elif leader in on_path:
                raise CycleError(path[path.index(leader) :][::-1])
            else:
                path.append(leader)
                pending.append(iter(leaders[leader]))
                on_path.add(leader)
    return list(done)
