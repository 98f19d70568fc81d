"""Computes the sizes and coordinates of a view's items, and the bends of its edges."""

from collections.abc import Mapping
from itertools import pairwise
from math import sqrt
from statistics import median

from graphmill.engine.inspect.drawing.elements import Item, View
from graphmill.engine.inspect.drawing.ranking import Pair
from graphmill.engine.inspect.drawing.sugiyama import Component, assign_layers

_ROW = 62
_ROW_WITH_GROUPS = 76
_ROW_WITH_CLUSTERS = 88
_EDGES_PER_ROW = 40
_EDGES_PER_ROW_WITH_CLUSTERS = 10
_GAP = 22
_BEND_GAP = 12
_MARGIN = 44
_CHARACTER_WIDTH = 7
_SWEEPS = 4


def place(view: View) -> None:
    """Fills in the sizes, coordinates and bends of a view."""
    items = view.items
    for item in items:
        item.width, item.height = _size(item)
    row = max(map(_row_height, items), default=_ROW)
    widths = {index: item.width for index, item in enumerate(items)}
    most_per_row = _EDGES_PER_ROW_WITH_CLUSTERS if row == _ROW_WITH_CLUSTERS else _EDGES_PER_ROW
    components = assign_layers(len(items), ((edge.source, edge.target) for edge in view.edges), most_per_row)
    spreads = [_x_positions(component, widths) for component in components]
    boxes = [
        (round(max(x + widths.get(vertex, 0) / 2 for vertex, x in xs.items())), (max(part.layers.values()) + 1) * row)
        for part, xs in zip(components, spreads, strict=True)
    ]
    routes: dict[Pair, list[Pair]] = {}
    for component, xs, (left, top), (width, height) in zip(
        components, spreads, _pack_in_rows(boxes), boxes, strict=True
    ):
        points = {v: (round(left + x), top + component.layers[v] * row + row // 2) for v, x in xs.items()}
        for vertex in points.keys() & widths.keys():
            items[vertex].x, items[vertex].y = points[vertex]
        routes |= _routes(component, points, len(items))
        view.width, view.height = max(view.width, left + width), max(view.height, top + height)
    for edge in view.edges:
        upward = routes.get((edge.target, edge.source))
        edge.bends = routes.get((edge.source, edge.target)) if upward is None else upward[::-1]


def _row_height(item: Item) -> int:
    """Returns the row height that an item needs. Groups have many edges, and clusters' edges have labels."""
    return _ROW if item.kind != "group" else _ROW_WITH_GROUPS if item.cluster is None else _ROW_WITH_CLUSTERS


def _size(item: Item) -> Pair:
    """Returns the width and height of a box with the op above the label. The dashboard shortens longer text."""
    label = item.label or item.name
    text = max(len(item.op) + 2 * bool(item.opens), len(label) * (1 if item.kind == "group" else 0.8))
    width = min(max(round(text * _CHARACTER_WIDTH) + 30, 124 if item.kind == "group" else 76), 190)
    return width, {"group": 44, "node": 36}.get(item.kind, 24)


def _x_positions(component: Component, widths: Mapping[int, int]) -> dict[int, float]:
    """Returns the x of each vertex, starting at 0, so that no boxes overlap.

    Vertices that are in the same column move together as one block.
    """
    columns, block = component.columns, {vertex: vertex for vertex in component.layers}
    segments = sorted(component.segments, key=lambda segment: component.layers[segment[0]])
    continued = set()
    for a, b in segments:
        if columns[a] == columns[b] and a not in continued and block[b] == b:
            block[b] = block[a]
            continued.add(a)
    order = sorted(dict.fromkeys(block.values()), key=lambda head: (columns[head], head))
    lefts: dict[int, dict[int, float]] = {head: {} for head in order}
    rights: dict[int, dict[int, float]] = {head: {} for head in order}
    for a, b in pairwise(sorted(sorted(block, key=columns.__getitem__), key=component.layers.__getitem__)):
        if component.layers[a] == component.layers[b]:
            distance = (widths.get(a, 0) + widths.get(b, 0)) / 2 + (_GAP if a in widths or b in widths else _BEND_GAP)
            left, right = block[a], block[b]
            lefts[right][left] = rights[left][right] = max(distance, lefts[right].get(left, 0))
    links: dict[int, list[int]] = {head: [] for head in order}
    for a, b in segments:
        if block[a] != block[b]:
            links[block[a]].append(block[b])
            links[block[b]].append(block[a])
    xs = _balance_blocks(order, lefts, rights, links)
    origin = min(xs[block[vertex]] - widths.get(vertex, 0) / 2 for vertex in block)
    return {vertex: xs[head] - origin for vertex, head in block.items()}


def _balance_blocks(
    order: list[int],
    lefts: Mapping[int, Mapping[int, float]],
    rights: Mapping[int, Mapping[int, float]],
    links: Mapping[int, list[int]],
) -> dict[int, float]:
    """Returns the x of each block.

    Each block starts midway between its leftmost and rightmost packing, then moves toward the blocks that it has edges
    to. `lefts` and `rights` give the minimum distances to its neighbours on each side.
    """
    low: dict[int, float] = {}
    high: dict[int, float] = {}
    for head in order:
        low[head] = max((low[other] + distance for other, distance in lefts[head].items()), default=0)
    for head in reversed(order):
        high[head] = min((high[other] - distance for other, distance in rights[head].items()), default=0)
    xs = {head: (low[head] + high[head]) / 2 for head in order}
    for sweep in range(_SWEEPS):
        for head in order[:: -1 if sweep % 2 else 1]:
            if links[head]:
                wanted = median([xs[other] for other in links[head]])
                if wanted < xs[head]:
                    xs[head] = max([wanted, *[xs[other] + distance for other, distance in lefts[head].items()]])
                elif wanted > xs[head]:
                    xs[head] = min([wanted, *[xs[other] - distance for other, distance in rights[head].items()]])
    return xs


def _pack_in_rows(boxes: list[Pair]) -> list[Pair]:
    """Returns the top left corner of each box, in rows that make the picture a little wider than tall."""
    limit = max(sqrt(2 * sum((width + _MARGIN) * height for width, height in boxes)), 900)
    corners, left, top, bottom = [], 0, 0, 0
    for width, height in boxes:
        if left and left + width > limit:
            left, top = 0, bottom
        corners.append((left, top))
        left, bottom = left + width + _MARGIN, max(bottom, top + height)
    return corners


def _routes(component: Component, points: Mapping[int, Pair], count: int) -> dict[Pair, list[Pair]]:
    """Returns the bends of each edge between two items, leaving out bends in the middle of a straight line."""
    below = {a: b for a, b in component.segments if a >= count}
    routes = {}
    for start, vertex in component.segments:
        if start < count:
            bends: list[Pair] = []
            while vertex >= count:
                if len(bends) > 1 and bends[-2][0] == bends[-1][0] == points[vertex][0]:
                    bends.pop()
                bends.append(points[vertex])
                vertex = below[vertex]
            routes[start, vertex] = bends
    return routes
