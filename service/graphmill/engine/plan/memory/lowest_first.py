"""Packs buffers by always placing next the one that can get the lowest offset.

The packing is repeated with a higher priority for the buffers that ended too far above the lower bound.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Conflicts = NDArray[np.bool_]
Integers = NDArray[np.int64]

_LEAST_STEPS = 15_000
_MOST_STEPS = 400_000
_BRIEF_STEPS = 30_000
_STEPS_PER_EXCESS = 10_000_000
_BUFFERS_PER_STEP = 1000
_PLACED = 2**62
_CLIQUE_STEPS = 3000


def pack(conflicts: Conflicts, sizes: Sequence[int], bound: int, *, at_length: bool = True) -> list[int]:
    """Returns offsets at which no two conflicting buffers overlap. Each offset is a sum of sizes.

    The further the best result is above `bound`, the more steps the search gets, but few unless `at_length`. Most
    models meet the bound on the first try.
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
        if lowest <= bound or steps >= min(allowed, _MOST_STEPS if at_length else _BRIEF_STEPS, 1000 * count):
            return [int(offset) for offset in best]
        priority += (tops > bound + (lowest - bound) // 3) * random.random(count) / 3


def heaviest_clique(conflicts: Conflicts, sizes: Sequence[int]) -> int:
    """Returns the bytes of a large set of buffers that all conflict with each other, which is a lower bound.

    The sets are grown greedily, starting from each of the largest buffers.
    """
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
    """Returns the offsets of one packing.

    `floors` holds the lowest offset of each buffer times the number of buffers, so adding the rank only breaks ties.
    """
    count = len(sizes)
    floors, offsets = np.zeros(count, np.int64), np.zeros(count, np.int64)
    for _ in range(count):
        buffer = int((floors + ranks).argmin())
        offsets[buffer] = floor = floors.item(buffer)
        np.maximum(floors, floor + sizes[buffer] * count, out=floors, where=rows[buffer])
        floors[buffer] = _PLACED
    return offsets // count
