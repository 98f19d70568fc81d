import random
from itertools import combinations, product

import pytest

from graphmill.engine.inspect.drawing.ranking import shortest_ranks
from graphmill.engine.inspect.drawing.sugiyama import assign_layers


def total_length(pairs, rank):
    return sum(rank[b] - rank[a] for a, b in pairs)


@pytest.mark.parametrize("seed", range(12))
def test_no_layering_has_shorter_edges(seed):
    dice = random.Random(seed)
    tree = {(dice.randrange(b), b) if b < 3 else (b - 1, b) for b in range(1, 6)}
    pairs = sorted(tree | set(dice.sample(list(combinations(range(6), 2)), 3)))
    legal = (rank for rank in product(range(6), repeat=6) if all(rank[a] < rank[b] for a, b in pairs))
    found = shortest_ranks(pairs)
    assert all(found[a] < found[b] for a, b in pairs)
    assert total_length(pairs, found) == min(total_length(pairs, rank) for rank in legal)


def test_a_chain_moves_up_as_a_whole_if_that_shortens_the_edges():
    pairs = [(0, 1), (0, 6), (1, 2), (1, 6), (2, 3), (3, 4), (4, 5), (5, 8), (6, 7), (7, 8)]
    assert shortest_ranks(pairs)[6] == 2


@pytest.mark.parametrize("upside_down", [False, True])
def test_a_tree_has_no_crossings(upside_down):
    dice = random.Random(0)
    pairs = [(dice.randrange(b), b)[:: -1 if upside_down else 1] for b in range(1, 80)]
    (part,) = assign_layers(80, pairs, 40)
    for (a, b), (c, d) in combinations(part.segments, 2):
        if part.layers[a] == part.layers[c]:
            assert (part.columns[a] - part.columns[c]) * (part.columns[b] - part.columns[d]) >= 0
