"""Lowers a packing of buffers on one time line with an exact search, within a budget of steps.

A buffer that is live all the time can lie at the bottom, and buffers that never meet can be packed apart. So the
problem first falls into independent groups. The highest group is then searched again and again for a lower packing.
"""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from graphmill.engine.plan.memory.skyline_search import Integers, SkylineSearch

MAX_BUFFERS = 2000
_MOST_STEPS = 90_000
_STEPS_PER_EXCESS = 1_500_000
_STEPS_PER_TRY = 6000
_TRIED_STEPS_PER_BUFFER = 400
_AIMS = (0.0, 0.5, 0.0, 0.8)
"""The capacities to try in turn, as shares of the way from the lower bound to the best height. The bound itself is
often the easiest, since wrong choices fail soonest there."""


def tighten(spans: Sequence[tuple[int, int, int]], offsets: Sequence[int], bound: int) -> list[int]:
    """Returns offsets that need no more room than the given ones. Each offset is a sum of sizes.

    Each span holds a buffer's first step, the first step at which it is free again, and its size. The further the
    packing is above `bound`, the more steps the search gets.
    """
    firsts, ends, sizes = np.array(spans, np.int64).T
    best = np.array(offsets, np.int64)
    excess = int((best + sizes).max()) / max(bound, 1) - 1
    steps = min(_MOST_STEPS, int(_STEPS_PER_EXCESS * excess), _TRIED_STEPS_PER_BUFFER * len(spans))
    if excess <= 0:
        return list(offsets)
    starts, stops = _sections(firsts, ends)
    groups, searches = _independent_groups(starts, stops, sizes, best), dict[int, SkylineSearch]()
    heights = [int((best + sizes)[members].max()) for members, _ in groups]
    for aim in cycle(_AIMS):
        if steps <= 0 or max(heights, default=0) <= bound:
            break
        highest = heights.index(max(heights))
        members, base = groups[highest]
        if highest not in searches:
            first = starts[members].min()
            searches[highest] = SkylineSearch(starts[members] - first, stops[members] - first, sizes[members])
        search, used = searches[highest], searches[highest].steps
        found = search.fit(bound + int(aim * (heights[highest] - bound)) - base, min(steps, _STEPS_PER_TRY))
        if found is not None:
            best[members], heights[highest] = base + found, base + int((found + sizes[members]).max())
        unit = int(np.gcd.reduce(sizes[members]))
        steps, bound = steps - (search.steps - used), max(bound, base + -(-search.least // unit) * unit)
    return [int(offset) for offset in best]


def _sections(firsts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """Returns the first section of each buffer, and the section after its last."""
    ending = np.unique(ends)
    started = np.searchsorted(np.sort(firsts), ending)
    closings = ending[np.diff(started, prepend=0) > 0]  # each is the first end after some start
    return np.searchsorted(closings, firsts, "right"), np.searchsorted(closings, ends, "right")


def _independent_groups(
    starts: Integers, stops: Integers, sizes: Integers, offsets: Integers
) -> list[tuple[Integers, int]]:
    """Returns the buffers of each group, and the offset at which its room begins.

    The buffers that span a whole group move below it in `offsets`, which never makes the packing higher.
    """
    groups, pending = [], [(np.argsort(starts, kind="stable"), 0)]
    while pending:
        members, base = pending.pop()
        reach = np.maximum.accumulate(stops[members])
        spanning = (starts[members] == starts[members[0]]) & (stops[members] == reach[-1])
        if len(cuts := np.flatnonzero(starts[members[1:]] >= reach[:-1])):
            pending += [(part, base) for part in np.split(members, cuts + 1)]
        elif spanning.any():
            for buffer in members[spanning]:
                below = members[(offsets[members] >= base) & (offsets[members] < offsets[buffer])]
                offsets[below] += sizes[buffer]
                offsets[buffer], base = base, base + int(sizes[buffer])
            pending += [] if spanning.all() else [(members[~spanning], base)]
        else:
            groups.append((members, base))
    return groups
