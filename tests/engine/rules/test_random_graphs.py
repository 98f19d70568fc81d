"""Every rule at once, on random graphs. GRAPHMILL_SEEDS=5000 runs more of them."""

import os

import onnxruntime as ort
import pytest

from tests.support import judge
from tests.support.random_graphs import random_graph
from tests.support.rewriting import optimized

TOLERANCE = 1e-4


def fault_at_default_level(model, feed, expected):
    """Says what goes wrong when ONNX Runtime runs the model with its own optimizations on, if anything does."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        actual = ort.InferenceSession(model.SerializeToString(), options).run(None, feed)
    except Exception as error:
        return str(error)
    return judge.differs(expected, actual, TOLERANCE)


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHMILL_SEEDS", 60))))
def test_a_random_graph_keeps_its_meaning_at_both_levels_of_the_runtime(seed):
    model, feeds, text = random_graph(seed)
    print(text)
    opset = {"opset": max(model.opset_import[0].version, 21 + seed % 3)} if seed % 4 == 0 else {}
    result = optimized(model, feeds=feeds, tolerance=TOLERANCE, options=opset)
    original = judge.session(model)
    for feed in feeds:
        try:
            expected = original.run(None, feed)
        except Exception:
            continue  # the original rejects this size, so the result owes nothing for it
        if fault := fault_at_default_level(result.model, feed, expected):
            assert fault_at_default_level(model, feed, expected), fault
