"""Assigns vertices to layers and orders each layer, by Sugiyama's method.

The time grows faster than the graph, so only a limited number of edges and bends take part.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise

from graphmill.engine.inspect.drawing.crossings import Neighbours, order_layers
from graphmill.engine.inspect.drawing.ranking import Pair, shortest_ranks, simple_ranks

_MAX_EDGES = 1500
_MAX_BENDS = 4000


@dataclass
class Component:
    """A connected part of a view, in layers.

    Vertices numbered past the view's items are bends. A long edge has one bend on each layer that it crosses.
    """

    layers: dict[int, int]
    columns: dict[int, float]
    """Orders the vertices of a layer, ignoring their widths. An edge between equal columns should be straight."""
    segments: list[Pair]


def assign_layers(count: int, edges: Iterable[Pair], most_per_row: int) -> list[Component]:
    """Returns the connected components of a graph of `count` vertices in layers, the largest first.

    Edges between groups can form cycles, and an edge that closes a cycle points upward. The longest edges are left out
    if there are too many, or if more than `most_per_row` edges would cross one layer.
    """
    pairs = list(dict.fromkeys(edges))
    position = {vertex: at for at, vertex in enumerate(_nearly_topological(count, pairs))}
    forward = dict.fromkeys((a, b) if position[a] < position[b] else (b, a) for a, b in pairs)
    chosen = _shortest_edges(count, sorted(forward, key=lambda pair: position[pair[0]]), most_per_row)
    components = [_lay_out(count, part) for part in _connected(chosen)]
    linked = {vertex for pair in chosen for vertex in pair}
    components += [Component({vertex: 0}, {vertex: 0}, []) for vertex in range(count) if vertex not in linked]
    return sorted(components, key=lambda component: (-len(component.layers), min(component.layers)))


def _connected(pairs: list[Pair]) -> list[list[Pair]]:
    """Splits the edges by connected component, and keeps their order."""
    members = {vertex: [vertex] for pair in pairs for vertex in pair}
    for a, b in pairs:
        smaller, larger = sorted((members[a], members[b]), key=len)
        if smaller is not larger:
            larger += smaller
            members |= dict.fromkeys(smaller, larger)
    components: dict[int, list[Pair]] = {}
    for a, b in pairs:
        components.setdefault(members[a][0], []).append((a, b))
    return list(components.values())


def _lay_out(count: int, pairs: list[Pair]) -> Component:
    layers, segments = shortest_ranks(pairs), list[Pair]()
    for a, b in pairs:
        first = count + len(layers)
        bends = {first + step: layer for step, layer in enumerate(range(layers[a] + 1, layers[b]))}
        layers |= bends
        segments += pairwise((a, *bends, b))
    above: dict[int, list[int]] = {vertex: [] for vertex in layers}
    below: dict[int, list[int]] = {vertex: [] for vertex in layers}
    for a, b in segments:
        below[a].append(b)
        above[b].append(a)
    rows = order_layers(layers, above, below)
    return Component(layers, _columns(rows, above, below), segments)


def _columns(rows: list[list[int]], above: Neighbours, below: Neighbours) -> dict[int, float]:
    """Returns a column for each vertex, such that each layer keeps its order.

    A chain of vertices stays in one column, except where it crosses another chain. Lining up the forks and joins as
    well would make a long graph drift sideways.
    """
    top: dict[int, int] = {}
    lefts: dict[int, list[int]] = {}
    place: dict[int, int] = {}
    for row in rows:
        last_continued = -1
        for at, vertex in enumerate(row):
            place[vertex], ends = at, above[vertex]
            if len(ends) == 1 and len(below[ends[0]]) == 1 and place[ends[0]] > last_continued:
                top[vertex], last_continued = top[ends[0]], place[ends[0]]
            else:
                top[vertex], lefts[vertex] = vertex, []
            if at:
                lefts[top[vertex]].append(top[row[at - 1]])
    chains = TopologicalSorter({chain: dict.fromkeys(others) for chain, others in lefts.items()}).static_order()
    numbers = {chain: number for number, chain in enumerate(chains)}
    return {vertex: numbers[chain] for vertex, chain in top.items()}


def _nearly_topological(count: int, pairs: list[Pair]) -> list[int]:
    """Returns a topological order. When a cycle leaves no vertex ready, the lowest remaining one comes next."""
    successors: list[list[int]] = [[] for _ in range(count)]
    waiting = [0] * count
    for a, b in pairs:
        successors[a].append(b)
        waiting[b] += 1
    heap = sorted((waiting[vertex] > 0, vertex) for vertex in range(count))
    order: dict[int, None] = {}
    while heap:
        _, vertex = heapq.heappop(heap)
        if vertex not in order:
            order[vertex] = None
            for successor in successors[vertex]:
                waiting[successor] -= 1
                if waiting[successor] == 0:
                    heapq.heappush(heap, (False, successor))
    return list(order)


def _shortest_edges(count: int, pairs: list[Pair], most_per_row: int) -> list[Pair]:
    """Returns as many of the shortest edges as the limits on edges, bends and rows allow.

    `pairs` must be in topological order of their sources. Bends are counted on a simple layering, and the final
    layering never needs more.
    """
    rank = simple_ranks(pairs)
    passed = {(a, b): range(rank[a] + 1, rank[b]) for a, b in pairs}
    kept, spare, used = set(), _MAX_BENDS, [0] * count
    for pair in sorted(pairs, key=lambda pair: len(passed[pair]))[:_MAX_EDGES]:
        if len(passed[pair]) <= spare and all(used[row] < most_per_row for row in passed[pair]):
            kept.add(pair)
            spare -= len(passed[pair])
            for row in passed[pair]:
                used[row] += 1
    return [pair for pair in pairs if pair in kept]
