"""Packs buffers by always placing the one that can lie lowest, and tries again with those that overflowed put first."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Conflicts = NDArray[np.bool_]
Integers = NDArray[np.int64]

_LEAST_STEPS = 15_000
_MOST_STEPS = 400_000
_LOOSE_STEPS = 30_000
_STEPS_PER_EXCESS = 10_000_000
_BUFFERS_PER_STEP = 1000
_PLACED = 2**62
_CLIQUE_STEPS = 3000


def pack(conflicts: Conflicts, sizes: Sequence[int], bound: int, *, is_tight: bool = True) -> list[int]:
    """Offsets at which no two buffers in conflict overlap. Each is a sum of sizes.

    The further the best height is above a tight `bound`, the more steps the search gets. Most models meet it at once.
    """
    count, rows, size_array = len(sizes), list(conflicts), np.array(sizes, np.int64)
    random = np.random.default_rng(0)
    priority = np.argsort(np.argsort(size_array, kind="stable")) / count
    best, lowest, steps = size_array, _PLACED, 0
    while True:
        offsets = _place(rows, sizes, np.argsort(np.argsort(-priority, kind="stable")))
        tops = offsets + size_array
        if tops.max() < lowest:
            best, lowest = offsets, int(tops.max())
        steps += count + count * count // _BUFFERS_PER_STEP
        allowed = _LEAST_STEPS + _STEPS_PER_EXCESS * (lowest / max(bound, 1) - 1)
        if lowest <= bound or steps >= min(allowed, _MOST_STEPS if is_tight else _LOOSE_STEPS, 1000 * count):
            return [int(offset) for offset in best]
        priority += (tops > bound + (lowest - bound) // 3) * random.random(count) / 3


def heaviest_clique(conflicts: Conflicts, sizes: Sequence[int]) -> int:
    """The bytes in a heavy set of buffers that all conflict, grown greedily from each of the largest."""
    order = np.argsort(-np.array(sizes, np.int64), kind="stable")
    heaviest = steps = 0
    for seed in range(len(sizes)):
        candidates, total, member = order, 0, order[seed]
        while True:
            total += sizes[member]
            candidates = candidates[conflicts[member][candidates] & (candidates != member)]
            steps += 1
            if not len(candidates):
                break
            member = candidates[0]
        heaviest = max(heaviest, total)
        if steps >= _CLIQUE_STEPS:
            break
    return heaviest


def _place(rows: list[Conflicts], sizes: Sequence[int], ranks: Integers) -> Integers:
    """Floors are scaled by the number of buffers, so that adding the rank only breaks ties."""
    count = len(sizes)
    floors, offsets = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for _ in range(count):
        buffer = int((floors + ranks).argmin())
        offsets[buffer] = floor = floors.item(buffer)
        np.maximum(floors, floor + sizes[buffer] * count, out=floors, where=rows[buffer])
        floors[buffer] = _PLACED
    return offsets // count
