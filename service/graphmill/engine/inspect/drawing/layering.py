"""Layers and their order, from fast-sugiyama, which is given only as much as it can do quickly."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass

from fast_sugiyama import from_edges

Pair = tuple[int, int]
_MAX_EDGES = 1500
_MAX_BENDS = 4000


@dataclass
class Component:
    """Vertices past the view's items are bends: one on each layer that a long edge passes."""

    layers: dict[int, int]
    columns: dict[int, float]
    """Gives the order in a layer, and is equal where an edge should run straight. It knows nothing of widths."""
    segments: list[Pair]


def layer(count: int, edges: Iterable[Pair], lanes: int) -> list[Component]:
    """Edges that close a cycle, as edges between groups can, point upward.

    The longest are left out, if there are very many or if more than `lanes` would pass one layer.
    """
    pairs = list(dict.fromkeys(edges))
    position = {vertex: at for at, vertex in enumerate(_nearly_topological(count, pairs))}
    forward = dict.fromkeys((a, b) if position[a] < position[b] else (b, a) for a, b in pairs)
    chosen = _shortest(count, sorted(forward, key=lambda pair: position[pair[0]]), lanes)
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
    """Where a cycle leaves no vertex ready, the lowest that is left goes next."""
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


def _shortest(count: int, pairs: list[Pair], lanes: int) -> list[Pair]:
    """As many edges as the budgets allow. The library's layers need no more bends than the ones tried here.

    `pairs` are in a topological order of their tails.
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
