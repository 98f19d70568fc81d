"""Verification keeps large outputs and inner tensors in files, and reaches the same verdicts."""

import tracemalloc
import weakref

import numpy as np
import pytest

from graphmill.engine.runtime import stored_values
from graphmill.engine.runtime.compare import varies
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.verify.onnx import inner_tensors
from tests.support.verifying import scaling, verdict, verified

WIDENING = """g (float[N,1] x) => (float[N,?] y) <int64[2] wide = {1, 262144}> {
    a = Sin(x)  b = Cos(a)  y = Expand(b, wide)
}"""
LABELS = "g (float[N,64] x) => (int64[N,1] y) { a = Sin(x)  b = Cos(a)  y = ArgMax<axis=1>(b) }"
SAMPLES = {f"{number}/x": np.full((1, 1), number / 40, "float32") for number in range(48)}


@pytest.fixture(autouse=True)
def _everything_goes_to_files(monkeypatch):
    monkeypatch.setattr(stored_values, "_MEMORY_BYTES", 0)
    monkeypatch.setattr(inner_tensors, "_GROUP_BYTES", 1)


def test_memory_does_not_grow_with_the_number_of_samples():
    tracemalloc.start()
    try:
        result = verified(WIDENING, samples=SAMPLES)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert verdict(result) == ("passed", [])
    assert peak < 24 * 2**20  # the samples' outputs have 48 MiB


@pytest.mark.parametrize("text", [WIDENING, LABELS])
def test_a_wrong_rule_is_found_in_outputs_and_in_inner_tensors(text):
    assert verdict(verified(text, scaling("Cos", 1.01))) == ("passed", ["scale_cos"])


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        (LABELS, None),
        (LABELS.replace("N,", "1,"), {"rebatch": "N"}),
        (
            """g (float[N,M] x) => (float[?,4] y) <int64[2] fours = {-1, 4}> {
            n = RandomNormalLike(x)  a = Add(x, n)  b = Cos(a)  y = Reshape(b, fours) }""",
            None,
        ),
    ],
    ids=["inner tensors", "new interface", "random, with rejected inputs"],
)
def test_only_one_session_is_open_at_a_time(text, spec, monkeypatch):
    runners, counts, start = weakref.WeakSet(), [], Runner.__init__

    def record(self, *args, **options):
        runners.add(self)
        counts.append(len(runners))
        start(self, *args, **options)

    monkeypatch.setattr(Runner, "__init__", record)
    assert verdict(verified(text, scaling("Cos", 1.01), spec=spec)) == ("passed", ["scale_cos"])
    assert set(counts) == {1}


def test_no_output_is_read_after_one_has_varied():
    values = iter([np.zeros(2), np.zeros(3), np.ones(4), "unread"])
    assert varies(values)
    assert list(values) == ["unread"]
