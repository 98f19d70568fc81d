"""Sizes that depend on the data, tensors that depend only on weights, and the warnings about both."""

import numpy as np
import onnx
import pytest

import graphmill
from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.report.schedule import WeightTensor
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.verify.plans.memory import check_memory_plan
from graphmill.engine.verify.plans.replay import PlanFault
from tests.support import judge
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
    return {row.tensor: (row.bytes, row.bounded) for row in report.memory.buffers}


def test_the_arena_has_room_for_any_data_whatever_the_sample_needs(tmp_path):
    report = run(tmp_path, NONZERO, [1, -1, 2, 0, 3], memory={}, streams={})
    assert sizes(report) == {"a": (20, False), "b": (40, True), "y": (40, True)}
    assert (report.memory.input_shapes, report.streams.costs.unsized_nodes) == ({"x": [5]}, 0)
    assert codes(report) == {"size_observed"}
    assert codes(run(tmp_path, NONZERO, [1, -1], memory={})) == set()


def test_sample_shapes_come_before_a_sample_of_another_shape(tmp_path):
    assert sizes(run(tmp_path, NONZERO, [1, -1], memory={}, sample_shapes={"x": [7]}))["b"] == (56, True)


@pytest.mark.parametrize(
    "body",
    [
        "y = Compress(x, mask)",
        "grid = Reshape(x, rows)  y = Compress<axis=1>(grid, mask)",
        "y, first, inverse, counts = Unique(x)",
        "grid = Reshape(x, rows)  y, first, inverse, counts = Unique<axis=1>(grid)",
        "at = NonZero(mask)  kept = Gather(x, at)  y = Concat<axis=1>(kept, kept)",
        "y = Slice(x, count, nine)",
        "y, at = TopK(x, count)",
        "kept = Compress(x, mask)  y = Slice(kept, one, nine, zero, two)",
    ],
)
def test_no_run_exceeds_a_bound_and_some_run_reaches_it(tmp_path, body):
    text = f"""g (float[6] x) => (float[?] same) <float none = {{0}}, int64[2] rows = {{1, 6}}, int64[1] zero = {{0}},
        int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] nine = {{9}}> {{
        same = Neg(x)  mask = Greater(x, none)  ones = Cast<to=7>(mask)  count = ReduceSum(ones)  {body} }}"""
    bounds = {name: size for name, (size, bounded) in sizes(run(tmp_path, text, memory={})).items() if bounded}
    model = parse(text)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in bounds)
    session = judge.session(model)
    runs = [session.run(list(bounds), {"x": np.arange(6, dtype="float32") - shift}) for shift in (-1, 2.5, 9)]
    assert "y" in bounds
    assert [max(array.nbytes for array in arrays) for arrays in zip(*runs, strict=True)] == list(bounds.values())


@pytest.mark.parametrize(
    "body",
    [
        "top = ReduceMax<keepdims=0>(x)  y = Range(top, top, top)",
        "s = SplitToSequence(x)  y = ConcatFromSequence<axis=0>(s)",
        "at = NonZero(x)  row = Cast<to=1>(at)  column = Transpose(row)  y = MatMul(column, row)",
    ],
)
def test_a_tensor_without_a_useful_bound_stays_outside_the_arena(tmp_path, body):
    report = run(tmp_path, f"g (float[90] x) => (float[?] y) {{ {body} }}", [1] * 90, memory={}, streams={})
    assert "y" in [row.tensor for row in report.memory.unknown_size]
    assert "y" not in sizes(report)
    assert "size_unknown" in codes(report)


@pytest.mark.parametrize("spec", PLANS[1:])
def test_estimates_warn_of_assumed_and_observed_sizes(tmp_path, spec):
    assert codes(run(tmp_path, NONZERO, **spec)) == {"size_guessed", "size_observed"}


@pytest.mark.parametrize("spec", PLANS[1:])
def test_estimates_warn_if_the_model_does_not_run(tmp_path, spec):
    report = run(tmp_path, "g (float[2] x) => (float[?] y) { a = Relu(x) b = Mystery(a) y = Neg(b) }", **spec)
    assert codes(report) == {"size_unknown"}
    assert "Mystery" in report.warnings[-1].message


def test_random_ops_and_verification_do_not_change_the_estimates(tmp_path):
    first, second = (run(tmp_path, NOISY, streams={}, verify=verify).streams for verify in (False, True))
    assert (first.assignments, first.costs.unsized_nodes) == (second.assignments, 0)


def test_streams_gain_nothing_from_nodes_that_depend_only_on_weights(tmp_path):
    text = """g (float[1,2] x) => (float[1,2] y) <int8[2,2] v = {1,2,3,4}, int8[2,2] w = {4,3,2,1}, float s = {0.5}> {
      r = Relu(x)  d = DequantizeLinear(v, s)  m = MatMul(r, d)  e = DequantizeLinear(w, s)  y = MatMul(m, e) }"""
    plan = run(tmp_path, text, streams={}).streams
    assert (plan.makespan_us, len(plan.streams)) == (pytest.approx(plan.serial_us), 1)
    assert plan.costs.sources == {"from_weights": 2, "roofline": 3}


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
