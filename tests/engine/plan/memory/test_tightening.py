"""The exact search against brute force, and on buffers that are known to fit without a gap."""

from itertools import combinations, permutations
from random import Random

import numpy as np
import pytest

from benchmarks.schedule import CAPACITY, buffer_nodes, cut_buffers
from graphmill.engine.plan.memory.skyline_search import SkylineSearch
from graphmill.engine.plan.memory.tightening import tighten
from tests.support.planning import plan

NEEDS_A_GAP = [(0, 1, 2), (0, 2, 2), (1, 3, 1), (1, 4, 1), (2, 4, 1), (3, 5, 2), (4, 5, 2)]


def meet(first, second):
    return first[0] < second[1] and second[0] < first[1]


def height(spans, offsets):
    for (first, low), (second, other) in combinations(zip(spans, offsets, strict=True), 2):
        assert not meet(first, second) or low + first[2] <= other or other + second[2] <= low
    assert min(offsets) >= 0
    return max(offset + span[2] for span, offset in zip(spans, offsets, strict=True))


def least_height(spans):
    def dropped(order):
        tops = [0] * max(end for _, end, _ in spans)
        for start, end, size in order:
            tops[start:end] = [max(tops[start:end]) + size] * (end - start)
        return max(tops)

    return min(map(dropped, permutations(spans)))


def random_spans(seed):
    random = Random(seed)
    return [(start := random.randrange(5), start + random.randint(1, 3), random.randint(1, 9)) for _ in range(6)]


@pytest.mark.parametrize("seed", range(40))
def test_a_stacked_packing_is_lowered_to_the_optimum(seed):
    spans = random_spans(seed)
    stacked = np.cumsum([0, *(size for _, _, size in spans[:-1])]).tolist()
    assert height(spans, tighten(spans, stacked, 1)) == least_height(spans)


def test_the_search_proves_that_the_peak_of_live_bytes_is_too_little():
    search, least = SkylineSearch(*np.array(NEEDS_A_GAP).T), least_height(NEEDS_A_GAP)
    assert least > max(sum(size for start, end, size in NEEDS_A_GAP if start <= t < end) for t in range(5))
    assert height(NEEDS_A_GAP, search.fit(least, 1000)) == least
    assert (search.fit(least - 1, 1000), search.least) == (None, least)


def test_pieces_of_a_full_arena_are_put_together_again(tmp_path):
    nodes = buffer_nodes(cut_buffers(Random(1), 60))
    assert plan(tmp_path, nodes, memory={"alignment": 1}).memory.arena_bytes == CAPACITY
