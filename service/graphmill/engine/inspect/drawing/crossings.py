"""Orders the vertices within each layer so that few edges cross. Every edge joins two adjacent layers."""

from bisect import bisect_left
from collections.abc import Mapping
from math import inf

Neighbours = Mapping[int, list[int]]
_ROUNDS = 2


def order_layers(layers: Mapping[int, int], above: Neighbours, below: Neighbours) -> list[list[int]]:
    """Returns the vertices of each layer from left to right: the best order found from the bottom or from the top."""
    best: list[list[int]] = []
    fewest = inf
    for upward in (True, False):
        order, previous = _Order(_depth_first_rows(layers, upward, above if upward else below), above, below), inf
        for _ in range(_ROUNDS):
            if order.count_crossings():
                order.sweep(upward=not upward)
                order.sweep(upward=upward)
                order.swap_neighbours()
            count = order.count_crossings()
            if count < fewest:
                best, fewest = [list(row) for row in order.rows], count
            if count == 0:
                return best
            if count >= previous:
                break
            previous = count
    return best


def _depth_first_rows(layers: Mapping[int, int], upward: bool, onward: Neighbours) -> list[list[int]]:
    """Fills the layers in the order of a depth-first walk, which draws a tree without crossings."""
    rows: list[list[int]] = [[] for _ in range(max(layers.values()) + 1)]
    pending, seen = sorted(sorted(layers, reverse=True), key=layers.__getitem__, reverse=not upward), set()
    while pending:
        if (vertex := pending.pop()) not in seen:
            seen.add(vertex)
            rows[layers[vertex]].append(vertex)
            pending += onward[vertex][::-1]
    return rows


class _Order:
    """An order of each layer, which is improved in place. It spends time only on the layers near a crossing."""

    def __init__(self, rows: list[list[int]], above: Neighbours, below: Neighbours) -> None:
        self.rows, self._above, self._below = rows, above, below
        self._place = {vertex: at for row in rows for at, vertex in enumerate(row)}
        self._wide = [layer for layer, row in enumerate(rows) if len(row) > 1]
        self._crossings: dict[int, int] = {}
        """The crossings below each layer. A layer's entry is dropped when that layer or the next one changes."""

    def count_crossings(self) -> int:
        for layer in self._wide:
            if layer not in self._crossings:
                self._crossings[layer] = self._crossings_below(layer)
        return sum(self._crossings.values())

    def sweep(self, upward: bool) -> None:
        """Sorts each layer by the mean place of its neighbours in the layer before. Vertices without any stay put."""
        fixed, place = self._below if upward else self._above, self._place
        for layer in self._wide[:: -1 if upward else 1]:
            if self._crossings.get(layer if upward else layer - 1) == 0:
                continue
            row = self.rows[layer]
            means = {
                vertex: place[ends[0]] if len(ends) == 1 else sum([place[end] for end in ends]) / len(ends)
                for vertex in row
                if (ends := fixed[vertex])
            }
            if (ordered := sorted(means, key=means.__getitem__)) != list(means):
                for at, vertex in zip([place[vertex] for vertex in means], ordered, strict=True):
                    row[at], place[vertex] = vertex, at
                self._changed(layer)

    def swap_neighbours(self) -> None:
        """Moves each vertex to the left for as long as that removes crossings."""
        place = self._place
        for layer in self._wide:
            if self._crossings.get(layer) == self._crossings.get(layer - 1) == 0:
                continue
            row = self.rows[layer]
            for at in range(len(row) - 1):
                while at >= 0 and self._is_better_swapped(left := row[at], right := row[at + 1]):
                    row[at], row[at + 1], place[left], place[right] = right, left, at + 1, at
                    self._changed(layer)
                    at -= 1

    def _is_better_swapped(self, left: int, right: int) -> bool:
        place, saved = self._place, 0
        for side in (self._above, self._below):
            for a in side[left]:
                for b in side[right]:
                    saved += (place[a] > place[b]) - (place[a] < place[b])
        return saved > 0

    def _changed(self, layer: int) -> None:
        self._crossings.pop(layer - 1, None)
        self._crossings.pop(layer, None)

    def _crossings_below(self, layer: int) -> int:
        place = self._place
        ends = [
            place[end]
            for fan in map(self._below.__getitem__, self.rows[layer])
            for end in (fan if len(fan) < 2 else sorted(fan, key=place.__getitem__))
        ]
        ordered, count = sorted(ends), 0
        for end in ends if ends != ordered else ():  # each edge crosses the later ones that end further left
            count += (at := bisect_left(ordered, end))
            del ordered[at]
        return count
