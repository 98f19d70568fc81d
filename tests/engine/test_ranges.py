"""Every element that a run gives lies in the interval that the analysis proves."""

import numpy as np
import onnx
import pytest

from graphmill.engine.analysis.ranges import Ranges
from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles, Limits
from graphmill.engine.shapes.inference import infer_model
from tests.support import judge
from tests.support.rewriting import parse

FORMS = (
    *(op + "({})" for op in ("Abs", "Neg", "Relu", "Tanh", "Sigmoid", "Exp", "Sqrt", "Floor", "Sin", "Sign")),
    *(op + "({}, {})" for op in ("Add", "Sub", "Mul", "Mul")),
    *("Clip({}, low, high)", "ReduceMean({})", "ReduceSum({})", "Where(mask, {}, {})"),
)
CONSTANTS = "float low = {-2.5}, float high = {0.1}, float[4] huge = {3e38, 1, 0, -1}, bool[4] mask = {1, 0, 1, 0}"
FEEDS = ([0, 1, -1, 0.5], [np.inf, 3e38, 0, 1], [-np.inf, -3e38, np.inf, 0], [np.nan, 1e-40, 2, -7])


@pytest.mark.parametrize("seed", range(10))
def test_a_random_graph_stays_within_its_intervals(seed, tmp_path):
    rng, names, body = np.random.default_rng(seed), ["huge", "x", "whole", "high"], "whole = Cast<to=1>(bytes)"
    for step in range(24):
        first, second = rng.choice(names, 2)
        body += f"  v{step} = " + rng.choice(FORMS).format(first, second)
        names.append(f"v{step}")
    outputs = ", ".join(f"float[] {name}" for name in names[4:])
    proto = parse(f"g (float[4] x, int8[4] bytes) => ({outputs}) <{CONSTANTS}> {{ {body} }}")
    onnx.save(proto, tmp_path / "in.onnx")
    model = load_model(JobFiles(tmp_path / "in.onnx"), Limits())
    infer_model(model)
    intervals = [Ranges()[value] for value in model.graph.outputs]
    assert any(interval.is_finite for interval in intervals)
    session = judge.session(proto)
    for numbers in FEEDS:
        found = session.run(None, {"x": np.array(numbers, "float32"), "bytes": np.array([-128, 0, 3, 127], "int8")})
        for interval, array in zip(intervals, found, strict=True):
            assert interval.may_be_nan or not np.isnan(array).any()
            assert not ((array < interval.low) | (array > interval.high)).any()
