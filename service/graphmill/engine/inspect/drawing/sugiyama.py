"""Assigns vertices to layers and orders each layer, using the fast-sugiyama library.

The library is slow on large inputs, so it gets a limited number of edges and bends.
"""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

from fast_sugiyama import from_edges

Pair = tuple[int, int]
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


def assign_layers(count: int, edges: Iterable[Pair], lanes: int) -> list[Component]:
    """Returns the connected components of a graph of `count` vertices in layers, the largest first.

    Edges between groups can form cycles, and an edge that closes a cycle points upward. The longest edges are left out
    if there are too many, or if more than `lanes` edges would cross one layer.
    """
    pairs = list(dict.fromkeys(edges))
    position = {vertex: at for at, vertex in enumerate(_nearly_topological(count, pairs))}
    forward = dict.fromkeys((a, b) if position[a] < position[b] else (b, a) for a, b in pairs)
    chosen = _shortest_edges(count, sorted(forward, key=lambda pair: position[pair[0]]), lanes)
    components = _lay_out(count, chosen) if chosen else []
    linked = {vertex for pair in chosen for vertex in pair}
    components += [Component({vertex: 0}, {vertex: 0}, []) for vertex in range(count) if vertex not in linked]
    return sorted(components, key=lambda component: (-len(component.layers), min(component.layers)))


def _lay_out(count: int, pairs: list[Pair]) -> list[Component]:
    def vertex(id: int | str) -> int:
        return linked[int(id)] if int(id) < len(linked) else count + int(id)

    # The library numbers bends from the count of the vertices that it was given, so those must have no gaps.
    linked = list(dict.fromkeys(end for pair in pairs for end in pair))
    ids = {end: id for id, end in enumerate(linked)}
    layouts = from_edges([(ids[a], ids[b]) for a, b in pairs], vertex_spacing=1000, dummy_vertices=True)
    components = []
    for points, _, height, segments in layouts:
        ordered = sorted((vertex(id), x, round((height - y) / 1000)) for id, (x, y) in points)
        components.append(
            Component(
                {id: row for id, _, row in ordered},
                {id: round(x / 10) for id, x, _ in ordered},
                sorted((vertex(a), vertex(b)) for a, b in segments or ()),
            )
        )
    return components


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


def _shortest_edges(count: int, pairs: list[Pair], lanes: int) -> list[Pair]:
    """Returns as many of the shortest edges as the limits on edges, bends and lanes allow.

    `pairs` must be in topological order of their sources. Bends are counted on a simple layering, and the library's
    layering never needs more.
    """
    rank = [0] * count
    for a, b in pairs:
        rank[b] = max(rank[b], rank[a] + 1)
    latest: dict[int, int] = {}
    for a, b in reversed(pairs):
        latest[a] = min(latest.get(a, count), latest.get(b, rank[b]) - 1)
    passed = {(a, b): range(latest[a] + 1, latest.get(b, rank[b])) for a, b in pairs}
    kept, spare, used = set(), _MAX_BENDS, [0] * count
    for pair in sorted(pairs, key=lambda pair: len(passed[pair]))[:_MAX_EDGES]:
        if len(passed[pair]) <= spare and all(used[row] < lanes for row in passed[pair]):
            kept.add(pair)
            spare -= len(passed[pair])
            for row in passed[pair]:
                used[row] += 1
    return [pair for pair in pairs if pair in kept]
