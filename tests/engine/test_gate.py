import json
from itertools import cycle
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from markdown_it import MarkdownIt

import graphmill
from graphmill.engine.report.for_ci import Outcome, junit, markdown
from graphmill.engine.spec import parse_spec
from graphmill.engine.verify.gate.checks import _judged, _until_clear
from tests.support.deployment import graphmill as command
from tests.support.gates import layers

AS_IT_IS = {"optimize": False, "verify": False}


def gate_of(model, baseline, gate, spec=AS_IT_IS, **options):
    return graphmill.optimize(model, {**spec, "gate": gate}, baseline=baseline, **options).report.gate


def verdicts(gate):
    return {check.name: check.passed for check in gate.checks}


def classifier(flipped=0):
    """Answers with the largest of its four inputs, but swaps the first classes."""
    order = [*reversed(range(flipped)), *range(flipped, 4)]
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        classifier (float[n, 4] x) => (float[n, 4] logits) { logits = MatMul(x, w) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype="float32")[order], "w"))
    return model


@pytest.fixture
def labelled(tmp_path):
    x = np.random.default_rng(0).normal(size=(60, 4)).astype("float32")
    np.savez(tmp_path / "samples.npz", x=x, labels=x.argmax(1))
    return tmp_path / "samples.npz"


@pytest.mark.parametrize(
    ("ratios", "passed", "within_noise", "trials"),
    [
        ([1.0, 1.01, 0.99], True, False, [3]),
        ([1.15, 1.16, 1.14], False, False, [3]),
        ([1.0, 1.08, *[1.0] * 14], True, False, range(4, 16)),
        ([1.15, 0.98, *[1.15] * 14], False, False, range(4, 16)),
        ([1.0, 1.12], True, True, [16]),
        ([1.055], True, True, [3]),
    ],
)
def test_a_close_figure_is_measured_longer_and_noise_fails_nothing(ratios, passed, within_noise, trials):
    readings, taken = cycle(ratios), []
    figure = _until_clear(lambda: taken.append(next(readings)) or taken[-1], 1.05, lambda: 0.01)
    check = _judged("time", 1, figure.mean, "ms", figure)
    assert (check.passed, check.within_noise) == (passed, within_noise)
    assert len(taken) in trials


def test_each_limit_tells_a_far_larger_model_from_a_smaller_one():
    limits = {"max_time_ratio": 2, "max_size_ratio": 2, "max_memory_ratio": 2}
    small, large = layers(1, width=512), layers(16, width=512)
    gate = gate_of(large, small, limits)
    assert (gate.passed, verdicts(gate)) == (False, {"time": False, "size": False, "memory": False})
    assert (gate.checks[1].baseline, gate.checks[1].result) == (small.ByteSize(), pytest.approx(large.ByteSize(), 1e-3))
    assert gate.timing.runtime.startswith("onnxruntime ") and gate.timing.input_shapes == [{"x": [16, 512]}]
    assert gate_of(small, large, {"max_time_ratio": 1, "max_size_ratio": 1}).passed


def test_a_baseline_implies_a_limit_on_time_and_a_named_limit_replaces_it():
    assert list(verdicts(gate_of(layers(1), layers(1), None))) == ["time"]
    assert list(verdicts(gate_of(layers(1), None, {"max_size_ratio": 1.1}))) == ["size"]
    assert parse_spec({"gate": True}).asks_for_times and not parse_spec({"gate": {"max_size_ratio": 1}}).asks_for_times


@pytest.mark.parametrize("gate", [True, {"compare": True}, {"compare": {"atol": 1}}, {"compare": {"max_kl": 0.01}}])
def test_a_stored_spec_means_the_same(gate):
    spec = parse_spec({"gate": gate})
    assert parse_spec(spec.model_dump(mode="json")).gate.model_dump() == spec.gate.model_dump()
    assert (spec.gate.time_limit is None) == (gate is not True)


def test_external_data_counts_in_the_size(tmp_path):
    onnx.save(layers(2), tmp_path / "old.onnx", save_as_external_data=True, location="weights")
    size, outputs = gate_of(layers(2), tmp_path / "old.onnx", {"max_size_ratio": 1.1, "compare": True}).checks
    assert size.baseline == sum(path.stat().st_size for path in tmp_path.iterdir())
    assert size.passed and outputs.passed


def test_the_metric_is_compared_on_the_labels(labelled):
    (same,) = gate_of(classifier(), classifier(), {"metric": "accuracy"}, samples=labelled).checks
    (worse,) = gate_of(classifier(2), classifier(), {"metric": "accuracy"}, samples=labelled).checks
    (better,) = gate_of(classifier(), classifier(2), {"metric": "accuracy", "max_drop": 0}, samples=labelled).checks
    assert (same.passed, worse.passed, better.passed) == (True, False, True)
    assert (worse.baseline, worse.result) == (1, pytest.approx((np.load(labelled)["labels"] > 1).mean()))


def test_a_function_is_the_gates_metric(labelled):
    def hits(outputs, labels):
        return np.mean([one["logits"].argmax() == label for one, label in zip(outputs, labels, strict=True)])

    (check,) = gate_of(classifier(4), classifier(), {"max_drop": 0.1}, samples=labelled, metric=hits).checks
    assert (check.unit, check.baseline, check.result, check.passed) == ("hits", 1, 0, False)


def test_outputs_are_compared_exactly_within_a_tolerance_or_within_a_budget(labelled):
    def compared(options):
        return gate_of(classifier(2), classifier(), {"compare": options}, samples=labelled)

    assert not compared(True).passed and "'logits' is off" in compared(True).checks[0].reason
    assert compared({"atol": 1e6}).passed
    assert compared({"min_top1": 0.9}).comparison.accuracy.top1 < 0.7


def test_the_samples_follow_a_changed_interface_to_any_baseline(labelled):
    spec = {"rename": {"x": "image"}, "input_shapes": {"x": [1, 4]}}
    gate = {"metric": "accuracy", "compare": True, "max_time_ratio": 100}
    for baseline in (None, classifier(), graphmill.optimize(classifier(), spec).model):
        found = gate_of(classifier(), baseline, gate, spec, samples=labelled)
        assert verdicts(found) == {"time": True, "metric": True, "outputs": True}


def test_what_cannot_be_measured_fails_the_gate():
    other = classifier()
    other.graph.input.append(onnx.helper.make_tensor_value_info("mask", 1, [1]))
    gate = gate_of(other, classifier(), {"max_time_ratio": 100, "max_size_ratio": 100})
    assert verdicts(gate) == {"time": False, "size": True} and "'mask'" in gate.checks[0].reason
    (check,) = gate_of(classifier(), None, True, {**AS_IT_IS, "target": "coreml"}).checks
    assert not check.passed and "CoreML" in check.reason


@pytest.mark.parametrize(
    ("baseline", "gate", "message"),
    [
        (b"no model", True, "^baseline: "),
        (b'{"nodes": []}', True, "^baseline: it is not an ONNX model"),
        (None, {"metric": "accuracy"}, "needs samples"),
        (None, {"max_drop": 0.1}, "give `metric` too"),
    ],
)
def test_a_gate_that_cannot_work_is_refused(baseline, gate, message):
    with pytest.raises(graphmill.GraphmillError, match=message):
        gate_of(classifier(), baseline, gate)


def test_each_model_of_a_folder_is_checked_against_its_namesake(tmp_path):
    for folder, depths in {"new": (1, 3), "old": (1, 1)}.items():
        (tmp_path / folder).mkdir()
        for name, depth in zip("ab", depths, strict=True):
            onnx.save(layers(depth), tmp_path / folder / f"{name}.onnx")
    spec = {**AS_IT_IS, "gate": {"max_size_ratio": 1.1}}
    gate = graphmill.run(tmp_path / "new", spec, tmp_path / "out", baseline=tmp_path / "old").gate
    assert (gate.passed, {one.model: one.passed for one in gate.checks}) == (False, {"a.onnx": True, "b.onnx": False})
    with pytest.raises(graphmill.GraphmillError, match="baseline: it must be a folder"):
        graphmill.run(tmp_path / "new", spec, tmp_path / "out", baseline=tmp_path / "old/a.onnx")


def test_the_baseline_is_never_overwritten(tmp_path):
    onnx.save(layers(2), tmp_path / "new.onnx")
    graphmill.run(tmp_path / "new.onnx", AS_IT_IS, tmp_path / "out")
    with pytest.raises(graphmill.GraphmillError, match="would overwrite"):
        graphmill.run(tmp_path / "new.onnx", AS_IT_IS, tmp_path / "out", baseline=tmp_path / "out/model.onnx")


def test_a_failed_gate_gives_status_5_and_both_summaries(tmp_path):
    onnx.save(layers(2), tmp_path / "new.onnx")
    onnx.save(layers(1), tmp_path / "old.onnx")
    flags = "--baseline old.onnx --max-size-ratio 1.1 --no-verify --markdown s.md --junit s.xml --json"
    done = command("run", "new.onnx", "-o", "out", *flags.split(), cwd=tmp_path)
    assert (done.returncode, json.loads(done.stdout)["gate"]["passed"]) == (5, False)
    assert "the gate failed on size" in done.stderr and "| **failed** |" in (tmp_path / "s.md").read_text()
    assert [case.get("name") for case in ElementTree.parse(tmp_path / "s.xml").findall(".//*[failure]")] == ["size"]


@pytest.mark.parametrize("text", ["<img src=x> @team #1", "a | b \\| `c` ``", "x\n\n# [a](b) \x00\x1b\udcff ]]>", "`"])
def test_the_users_text_stays_text(text):
    outcomes = [Outcome(text, None, text)]
    tokens = MarkdownIt().enable("table").parse(markdown(outcomes))
    inner = [child for token in tokens for child in token.children or ()]
    assert [child.content for child in inner if child.type == "text" and child.content] == [
        *(": failed", "Check", "Verdict", "Figures", "failed")
    ]
    assert {child.type for child in inner} == {"text", "code_inline", "strong_open", "strong_close"}
    suite = ElementTree.fromstring(junit(outcomes).encode())[0]
    assert suite.get("name").startswith(text[:2]) and suite.get("failures") == "1"
