"""Every stage of a job takes the same samples."""

import tracemalloc

import numpy as np
import pytest

import graphmill
from tests.support.compressing import compressed, mean_cosine
from tests.support.verifying import verified, with_weights

RNG = np.random.default_rng(0)
EVERY_STAGE = {"benchmark": True, "memory": True, "partition": {"by": "stages", "count": 2, "measure": True}}
LAYERS = "g (float[n,16] x) => (float[n,16] y) { a = MatMul(x, w) h = Relu(a) b = Sin(h) y = MatMul(b, w) }"
MERGED_DECODER = """g (float[1,L,4] hidden, float[1,L,4] past, bool[1] use_cache_branch) => (float[1,?,4] present) {
    present = If(use_cache_branch) <
        then_branch = later () => (float[1,?,4] a) { a = Identity(past) },
        else_branch = first () => (float[1,?,4] b) { b = MatMul(hidden, w) }>
}"""


def normal(*shape):
    return RNG.normal(size=shape).astype("float32")


def test_loud_rows_do_not_hide_quiet_ones():
    text = "g (float[n,128] x, float[n,1] gain) => (float[n,128] y) { a = MatMul(x, w) y = Add(a, gain) }"
    model, gain = with_weights(text, w=(128, 128)), np.tile(np.float32([30, 0, 0, 0, 0]), 256)[:, None]
    batch = {"x": normal(1280, 128), "gain": gain}
    result = compressed(model, [batch], types=["int4"], min_cosine=0.9)
    rows = [{name: array[at : at + 1] for name, array in batch.items()} for at in range(200)]
    assert result.report.compress.status == "compressed"
    assert 1 - result.report.compress.cosine == pytest.approx(1 - mean_cosine(model, result.model, rows), rel=0.25)


def test_a_sequence_is_one_sample():
    text = """g (float[t,1,128] x) => (float[t,1,128] y) <int64 time = {0}> {
        a = CumSum(x, time) y = MatMul(a, w) }"""
    result = compressed(with_weights(text, w=(128, 128)), [{"x": normal(200, 1, 128)}], types=["int8"])
    assert result.report.compress.judged_samples == 1


def test_a_batch_in_a_dict_works_as_in_a_file():
    model = with_weights(LAYERS.replace("[n,", "[1,"), w=(16, 16))
    assert graphmill.optimize(model, samples={"x": normal(5, 16), "labels": range(5)}).report.verification.samples == 5
    assert len(graphmill.compare(model, model, samples={"x": normal(5, 16)}).runs) > 5


def test_samples_from_before_a_cut_reach_every_stage():
    spec = {"inputs": ["h"], "rename": {"h": "hidden"}, "io_types": {"h": "float16"}, **EVERY_STAGE}
    report = verified(with_weights(LAYERS, w=(16, 16)), spec=spec, samples={"x": normal(7, 16)}).report
    shapes = {"hidden": [7, 16]}
    assert report.verification.runs[0] == report.partition.verification.runs[0] == shapes
    assert report.benchmark.input_shapes == [shapes]
    assert report.memory.input_shapes == report.partition.stages.measured.input_shapes == shapes


def test_the_first_step_of_a_merged_decoder_is_a_sample():
    step = {"hidden": normal(1, 6, 4), "past": normal(1, 0, 4), "use_cache_branch": np.array([False])}
    report = verified(with_weights(MERGED_DECODER, w=(4, 4)), spec={"memory": True}, samples=step).report
    assert report.verification.status == "passed"
    assert report.verification.runs[0]["past"] == report.memory.input_shapes["past"] == [1, 0, 4]


def test_more_samples_than_a_stage_needs_are_drawn_from():
    samples = {f"{number}/x": normal(1 + number // 100, 16) for number in range(300)}
    verification = verified(with_weights(LAYERS, w=(16, 16)), samples=samples).report.verification
    assert verification.samples == 256
    assert {run["x"][0] for run in verification.runs[:256]} == {1, 2, 3}


def test_a_hundred_thousand_rows_are_not_held_in_memory(tmp_path):
    model, samples = with_weights(LAYERS.replace("16", "64"), w=(64, 64)), {"x": normal(100_000, 64)}
    np.savez(path := tmp_path / "rows.npz", **samples)
    graphmill.optimize(model)  # so that imports do not count
    tracemalloc.start()
    try:
        verification = graphmill.optimize(model, samples=path).report.verification
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (verification.status, verification.samples, verification.runs[0]) == ("passed", 256, {"x": [1, 64]})
    assert peak < samples["x"].nbytes / 2
