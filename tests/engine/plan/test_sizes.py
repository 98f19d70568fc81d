"""Sizes that are observed in a run, tensors that depend only on weights, and the warnings about both."""

import numpy as np
import onnx
import pytest

import graphmill
from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.report.schedule import WeightTensor
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.verify.plans.memory import check_memory_plan
from graphmill.engine.verify.plans.replay import PlanFault
from tests.support.planning import plan, task
from tests.support.rewriting import parse

PLANS = [{"memory": {}}, {"streams": {}}, {"partition": {"by": "stages", "count": 2}}]
NONZERO = "g (float[N] x) => (int64[1,M] y) { a = Relu(x) b = NonZero(a) y = Neg(b) }"
NOISY = """g (float[900] x) => (int64[1,M] y) {
  r = RandomNormalLike(x) a = Greater(r, x) b = NonZero(a) y = Neg(b) }"""
QUANTIZED = """g (float[1,2] x) => (float[1,3] y) <int8[3,2] w = {1,2,3,4,5,6}, float s = {0.5}> {
  d = DequantizeLinear(w, s) t = Transpose(d) r = RandomUniformLike(t) m = Add(t, r) y = MatMul(x, m) }"""


def run(folder, text, sample=None, **spec):
    onnx.save(parse(text, 18), path := folder / "in.onnx")
    samples = sample and folder / "samples.npz"
    if samples:
        np.savez(samples, x=np.array(sample, "float32"))
    return graphmill.run(path, {"optimize": False, "verify": False, **spec}, folder / "out", samples=samples)


def codes(report):
    return {warning.code for warning in report.warnings if warning.code.startswith("size_")}


def sizes(report):
    return {row.tensor: (row.bytes, row.observed) for row in report.memory.buffers}


def test_a_sample_gives_the_input_shape_and_the_sizes_that_depend_on_data(tmp_path):
    report = run(tmp_path, NONZERO, [1, -1, 2, 0, 3], memory={}, streams={})
    assert sizes(report) == {"a": (20, False), "b": (24, True), "y": (24, True)}
    assert (report.memory.input_shapes, report.streams.costs.unsized_nodes) == ({"x": [5]}, 0)
    assert codes(report) == {"size_observed"}


def test_sample_shapes_come_before_a_sample_of_another_shape(tmp_path):
    report = run(tmp_path, NONZERO, [1, -1], memory={}, sample_shapes={"x": [7]})
    assert sizes(report)["b"] == (56, True)
    assert "generated inputs" in report.warnings[0].message


@pytest.mark.parametrize("spec", PLANS)
def test_every_plan_warns_of_assumed_and_observed_sizes(tmp_path, spec):
    assert codes(run(tmp_path, NONZERO, **spec)) == {"size_guessed", "size_observed"}


@pytest.mark.parametrize("spec", PLANS)
def test_every_plan_warns_if_the_model_does_not_run(tmp_path, spec):
    report = run(tmp_path, "g (float[2] x) => (float[?] y) { a = Relu(x) b = Mystery(a) y = Neg(b) }", **spec)
    assert codes(report) == {"size_unknown"}
    assert "Mystery" in report.warnings[-1].message


def test_random_ops_and_verification_do_not_change_the_plan(tmp_path):
    first, second = (run(tmp_path, NOISY, memory={}, verify=verify).memory for verify in (False, True))
    assert first == second
    assert first.unknown_size == []


def test_a_sequence_counts_as_its_tensors(tmp_path):
    text = "g (float[3,2] x) => (float[6] y) { s = SplitToSequence(x) y = ConcatFromSequence<axis=1>(s) }"
    assert sizes(run(tmp_path, text, memory={}))["s"] == (24, True)


def test_a_task_graph_warns_only_where_sizes_matter(tmp_path):
    nodes = [task("a"), {"name": "b", "op": "Task", "inputs": ["a"], "cost_us": 1}]
    assert codes(plan(tmp_path, nodes, streams={})) == set()
    assert codes(plan(tmp_path, nodes, memory={})) == {"size_unknown"}


def test_tensors_computed_from_weights_lie_outside_the_arena(tmp_path):
    report = run(tmp_path, QUANTIZED, memory={})
    assert [(row.tensor, row.bytes) for row in report.memory.from_weights] == [("d", 24), ("t", 24)]
    assert (report.memory.from_weights_bytes, list(sizes(report)), codes(report)) == (48, ["r", "m", "y"], set())


@pytest.mark.parametrize("name", ["r", "y"])
def test_the_checker_refuses_a_tensor_that_does_not_come_from_weights(tmp_path, name):
    memory = run(tmp_path, QUANTIZED, memory={}).memory
    model = read_model(onnx.load(tmp_path / "out/model.onnx"))
    (row,) = (row for row in memory.buffers if row.tensor == name)
    memory.buffers.remove(row)
    memory.from_weights.append(WeightTensor(tensor=name, producer=row.producer, bytes=row.bytes))
    with pytest.raises(PlanFault, match="computed from weights"):
        check_memory_plan(model, memory, planning_types(model, {}))


def test_a_fused_product_is_estimated_like_the_standard_one(tmp_path):
    text = "g (float[900,800] x, float[900,700] w) => (float[800,700] y) {{ y = {}<transA=1>(x, w) }}"
    spec = {"streams": {"device": {"flops": 1e9}}}
    fused, standard = (run(tmp_path, text.format(op), **spec) for op in ("com.microsoft.FusedMatMul", "Gemm"))
    assert fused.streams.serial_us == standard.streams.serial_us
