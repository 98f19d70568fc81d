import json

import numpy as np
import pytest

import graphmill
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.runtime.speed import compare_speed
from tests.support.rewriting import parse, run_spec
from tests.support.stateful import sketch

DYNAMIC = "g (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }"


class Scripted:
    """Stands in for a session whose runs take these times in turn."""

    def __init__(self, *seconds):
        self.seconds, self.calls = seconds, 0

    def apply(self, *_):
        self.calls += 1
        return self.seconds[self.calls % len(self.seconds)]

    time = apply


@pytest.mark.parametrize(
    ("after", "faster", "slower"),
    [((0.05,), True, False), ((0.2,), False, True), ((0.099,), False, False), ((0.05, 0.09, 0.16), False, False)],
)
def test_a_ratio_within_its_noise_is_no_change(after, faster, slower):
    found = compare_speed(Scripted(0.1), Scripted(*after), [{}])
    assert (found.is_faster, found.is_slower) == (faster, slower)
    assert found.before_ms == pytest.approx(100)
    assert found.ratio == pytest.approx(np.median(after) / 0.1)


def test_the_report_names_the_cpu_and_the_sizes():
    report = run_spec(parse(DYNAMIC), {"benchmark": True, "sample_shapes": {"x": [64, 4]}}).report
    found = report.benchmark
    assert (found.input_shapes, report.warnings) == ([{"x": [64, 4]}], [])
    assert found.cpu and found.noise > 0
    assert found.after_ms / found.before_ms == pytest.approx(found.time_ratio, rel=0.02)


def test_guessed_sizes_get_a_warning():
    assert "timed_at_guessed_size" in [w.code for w in run_spec(parse(DYNAMIC), {"benchmark": True}).report.warnings]


def test_a_model_that_cannot_run_is_returned_without_a_time():
    model = parse("g (float[2] x) => (float[2] y) { y = my.Op(x) }")
    model.opset_import.add(domain="my", version=1)
    report = run_spec(model, {"benchmark": True}).report
    assert report.benchmark is None
    assert "not_timed" in [warning.code for warning in report.warnings]


@pytest.mark.parametrize("stage", ["benchmark", "compress"])
def test_other_formats_are_refused(tmp_path, stage):
    (tmp_path / "g.json").write_text(json.dumps(sketch("x Data; a Task x")))
    with pytest.raises(InvalidSpecError, match=f"{stage}: only ONNX"):
        graphmill.run(tmp_path / "g.json", {stage: True, "verify": False}, tmp_path / "out")
