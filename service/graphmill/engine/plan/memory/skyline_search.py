"""Decides by backtracking whether buffers with lifetimes on one time line fit into a given capacity.

The search builds only packings in which each buffer rests on the ground or on another buffer, which loses no solution.
Time is cut into sections, each a maximal set of buffers that are live together. A section's floor is the lowest offset
that one of its unplaced buffers can get, and the floors form a skyline. Each step picks a buffer that fits into a
valley of the skyline. It either lies there, or on top of a buffer that is not yet placed.
The ideas come from MiniMalloc (Moffitt, ASPLOS 2023).

A branch fails when a section's unplaced buffers do not fit above its floor. The search then jumps back to the last
choice that changed one of these buffers. It restarts often, and turns first to the sections that failed most.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_PLACED = 2**60
_STEPS_PER_BUFFER = 3
_CELLS_PER_STEP = 10_000
_FLUSH_BONUS = 0.15
_NOISE = 0.1
_FAILURE_DECAY = 0.7
_SLACK_SHARE = 0.02


class _Placed(NamedTuple):
    """A buffer that the search placed, and the state before that."""

    buffer: int
    lowest: Integers
    unplaced_bytes: Integers
    failure: Mask | None = None
    """If placing the buffer failed and it was raised instead, the buffers that explain that failure."""


class SkylineSearch:
    """Buffer `i` is live in the sections from `starts[i]` up to but not including `stops[i]`, counted from 0."""

    def __init__(self, starts: Integers, stops: Integers, sizes: Integers) -> None:
        self.steps = 0
        """The work done so far. A step counts more than once if the problem is large."""
        self.least = 0
        """No packing is lower than this, as far as the search has proved."""
        sections = np.arange(stops.max())[:, None]
        self._sizes = sizes
        self._spans: list[tuple[int, int, int]] = list(
            zip(starts.tolist(), stops.tolist(), sizes.tolist(), strict=True)
        )
        self._live: Mask = (starts <= sections) & (sections < stops)
        self._conflicts: Mask = (starts[:, None] < stops) & (starts < stops[:, None])
        rows, self._cells = np.nonzero(self._live)
        self._row_starts = np.searchsorted(rows, sections[:, 0])
        self._members = np.split(self._cells, self._row_starts[1:])
        self._totals: Integers = self._live @ sizes
        self._failures = np.ones(len(sections))
        self._random, self._restarts = np.random.default_rng(0), 0
        widths, loads = stops - starts, np.array([self._totals[start:stop].max() for start, stop, _ in self._spans])
        areas = widths * sizes
        keys = ((areas, widths), (widths, areas, loads), (sizes, widths, loads), (areas,))
        self._orders = [np.argsort(np.lexsort(key)) / len(sizes) for key in keys]

    def fit(self, capacity: int, steps: int) -> Integers | None:
        """Returns offsets within the capacity, or None if there are none or about `steps` more steps find none."""
        limit = self.steps + steps
        while self.steps < limit and self.least <= capacity:
            turn = self._restarts
            priority = self._orders[turn % len(self._orders)] + self._random.random(len(self._sizes)) * _NOISE
            self._restarts += 1
            self._failures = 1 + (self._failures - 1) * _FAILURE_DECAY
            offsets = self._descend(capacity, priority.tolist(), from_ground=turn % 3 == 0, flush=turn % 3 == 2)
            if offsets is not None:
                return offsets
        return None

    def _descend(self, capacity: int, priority: list[float], *, from_ground: bool, flush: bool) -> Integers | None:
        """Searches from an empty arena for a few steps per buffer."""
        lowest, unplaced_bytes = np.zeros_like(self._sizes), self._totals
        trail: list[_Placed] = []
        for _ in range(_STEPS_PER_BUFFER * len(lowest) + self._restarts):
            self.steps += 1 + len(self._cells) // _CELLS_PER_STEP
            floors = np.minimum.reduceat(lowest[self._cells], self._row_starts)
            slack = np.where(unplaced_bytes, capacity - unplaced_bytes - floors, _PLACED)
            tightest = slack.argmin()
            if slack[tightest] == _PLACED:
                return _offsets(trail, len(lowest))
            if slack[tightest] < 0:
                self._failures[tightest] += 1
                if not self._jump_back(trail, lowest, self._live[tightest], capacity):
                    self.least = capacity + 1
                    return None
                lowest, unplaced_bytes = self._raised(trail[-1]), trail[-1].unplaced_bytes
                continue
            ease = (slack + capacity * _SLACK_SHARE) / self._failures
            buffer = self._choose(
                floors, ease, lowest, priority, int((floors if from_ground else ease).argmin()), flush
            )
            trail.append(_Placed(buffer, lowest, unplaced_bytes))
            start, stop, size = self._spans[buffer]
            lowest = np.maximum(lowest, self._conflicts[buffer] * (lowest[buffer] + size))
            lowest[buffer], unplaced_bytes = _PLACED, unplaced_bytes.copy()
            unplaced_bytes[start:stop] -= size
        return None

    def _choose(
        self,
        floors: Integers,
        ease: NDArray[np.float64],
        lowest: Integers,
        priority: list[float],
        near: int,
        flush: bool,
    ) -> int:
        """Returns a buffer for the hardest section of the valley below `near`. `flush` favors those that close gaps."""
        left, right, floor, left_wall, right_wall = _valley_below(floors.tolist(), near)
        members = self._members[left + int(ease[left:right].argmin())]

        def score(buffer: int) -> float:
            start, stop, size = self._spans[buffer]
            touches = (start == left) * (1 + (floor + size == left_wall))
            touches += (stop == right) * (1 + (floor + size == right_wall))
            return priority[buffer] + _FLUSH_BONUS * touches

        candidates: list[int] = members[lowest[members] == floor].tolist()
        return max(candidates, key=score if flush else priority.__getitem__)

    def _jump_back(self, trail: list[_Placed], lowest: Integers, failure: Mask, capacity: int) -> bool:
        """Undoes choices until a buffer can be raised instead of placed. Returns False if no choice is left."""
        while trail:
            choice = trail.pop()
            if ((choice.lowest != lowest) & failure).any():
                failure = failure | self._conflicts[choice.buffer]
                if choice.failure is not None:
                    failure |= choice.failure
                elif self._raised(choice)[choice.buffer] + self._sizes[choice.buffer] <= capacity:
                    trail.append(choice._replace(failure=failure))
                    return True
            lowest = choice.lowest
        return False

    def _raised(self, choice: _Placed) -> Integers:
        """Returns the lowest offsets if the chosen buffer must rest on one of the unplaced buffers."""
        tops = np.where(self._conflicts[choice.buffer], choice.lowest + self._sizes, _PLACED)
        tops[choice.buffer] = _PLACED
        lowest = choice.lowest.copy()
        lowest[choice.buffer] = tops.min()
        return lowest


def _offsets(trail: list[_Placed], count: int) -> Integers:
    offsets = np.zeros(count, np.int64)
    for choice in trail:
        if choice.failure is None:
            offsets[choice.buffer] = choice.lowest[choice.buffer]
    return offsets


def _valley_below(floors: Sequence[int], section: int) -> tuple[int, int, int, int, int]:
    """Walks downhill, and returns the valley's first section, its end, its floor and the floors on both sides."""
    while True:
        floor, left, right = floors[section], section, section + 1
        while left and floors[left - 1] == floor:
            left -= 1
        while right < len(floors) and floors[right] == floor:
            right += 1
        left_wall = floors[left - 1] if left else _PLACED
        right_wall = floors[right] if right < len(floors) else _PLACED
        if left_wall > floor < right_wall:
            return left, right, floor, left_wall, right_wall
        section = left - 1 if left_wall < right_wall else right
