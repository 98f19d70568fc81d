"""Every rule at once, on random graphs. GRAPHMILL_SEEDS=5000 runs more of them."""

import os

import pytest

from tests.support.random_graphs import random_graph
from tests.support.rewriting import optimized


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHMILL_SEEDS", 60))))
def test_a_random_graph_keeps_its_meaning(seed):
    model, feeds, text = random_graph(seed)
    print(text)
    opset = {"opset": max(model.opset_import[0].version, 21 + seed % 3)} if seed % 4 == 0 else {}
    optimized(model, feeds=feeds, tolerance=1e-4, options=opset)
