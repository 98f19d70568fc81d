import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphmill
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.runtime.backends.onnxruntime import OrtSettings, open_session
from graphmill.engine.runtime.protocol import UNOPTIMIZED
from tests.support.partitions import engines
from tests.support.planning import streams_of
from tests.support.rewriting import parse

HEADER = '<ir_version: 9, opset_import: ["": 18, "local": 1]> g (float[N, 4] x) => (float[N, 4] y)'
FEED = {"x": np.arange(8, dtype="float32").reshape(2, 4) / 8}
BRANCHES = "{ k = Constant<value_float=2.0>() a = Mul(x, k) b = Neg(x) c = Exp(b) d = Sin(a) y = Add(c, d) }"
BODIES = {
    "branches": BRANCHES,
    "op without a kernel": "{ a = Mish(x) b = Neg(x) y = Add(a, b) }",
    "half floats": """{ h = Cast<to=10>(x) a = Softplus(h) b = Sqrt(h) s = Concat<axis=0>(a) t = Max(s, b)
        y = Cast<to=1>(t) }""",
    "function": """{ a = local.f(x) b = local.f(x) y = Add(a, b) }
        <domain: "local", opset_import: ["": 18]> f (p) => (q) { r = Neg(p) q = Abs(r) }""",
    "subgraphs": """{ a = Neg(x) s = ReduceSum<keepdims=0>(x) c = Cast<to=9>(s) y = If(c) <
        then_branch = t () => (float[N, 4] p) { u = Exp(a) v = Sin(a) p = Add(u, v) },
        else_branch = e () => (float[N, 4] q) { q = Abs(a) }> }""",
}


def run(folder, body, profile=None, **spec):
    onnx.save(onnx.parser.parse_model(HEADER + body), folder / "in.onnx")
    return graphmill.run(
        folder / "in.onnx", {"optimize": False, "verify": False, **spec}, folder / "out", profile=profile
    )


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_the_runtime_loads_the_stream_file_and_gives_the_same_outputs(tmp_path, body):
    run(tmp_path, body, streams={"strategy": "concurrency"})
    file = tmp_path / "out/ort_streams.json"
    assert len(json.loads(file.read_text())["streams"]) == 2
    planned = open_session(tmp_path / "out/model.onnx", OrtSettings(optimized=False, stream_file=file))
    np.testing.assert_array_equal(
        planned.run(None, FEED), open_session(tmp_path / "in.onnx", UNOPTIMIZED).run(None, FEED)
    )


def test_the_runtime_really_reads_the_stream_file(tmp_path):
    report = run(tmp_path, BRANCHES, streams={"strategy": "concurrency"})
    file = tmp_path / "out/ort_streams.json"
    document = json.loads(file.read_text())
    assert {name: stream for stream, names in enumerate(document["streams"]) for name in names} == streams_of(report)
    document["streams"][0].pop()
    file.write_text(json.dumps(document))
    with pytest.raises(Exception, match="DeviceBasedPartitioner"):
        open_session(tmp_path / "out/model.onnx", OrtSettings(optimized=False, stream_file=file))


def test_verification_tries_the_stream_file_in_silence(tmp_path, capfd):
    assert run(tmp_path, BRANCHES, streams={"sync_us": 0}, verify=True).streams.ort_streams.status == "passed"
    assert capfd.readouterr().out == ""
    assert run(tmp_path, BRANCHES, streams={"sync_us": 0}).streams.ort_streams.status == "skipped"


def test_streams_on_which_the_runtime_goes_wrong_are_left_out_of_the_file(tmp_path):
    """Version 1.32 puts the unread half on top of the other, if the reader is on another stream."""
    text = "g (float[4] x) => (float[2] y) { a, b = Split<num_outputs=2>(x) y = Neg(a) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}'), tmp_path / "in.onnx")
    spec = {"optimize": False, "partition": engines("Neg"), "streams": {}}
    streams = graphmill.run(tmp_path / "in.onnx", spec, tmp_path).streams
    session = open_session(
        tmp_path / "model.onnx", OrtSettings(optimized=False, stream_file=tmp_path / "ort_streams.json")
    )
    np.testing.assert_array_equal(session.run(None, {"x": np.arange(4, dtype="float32")})[0], [0, -1])
    assert (streams.ort_streams.status, len(streams.notes)) in [("one_stream", 1), ("passed", 0)]


def test_nodes_are_measured_at_the_sample_shapes(tmp_path):
    streams = run(tmp_path, BRANCHES, streams={"measure": True}, sample_shapes={"x": [50, 4]}).streams
    assert (streams.costs.sources, streams.input_shapes) == ({"measured": 5}, {"x": [50, 4]})


def test_measuring_a_model_that_cannot_run_says_why(tmp_path):
    with pytest.raises(InvalidSpecError, match=r"streams\.measure.*Missing"):
        run(tmp_path, "{ y = local.Missing(x) }", streams={"measure": True})


def test_a_runtime_profile_of_nameless_nodes_finds_the_right_ones(tmp_path):
    body = "{ k = Constant<value_float=2.0>() a = Neg(x) b = Mul(a, k) c = Neg(b) d = Neg(c) y = Neg(d) }"
    names = list(streams_of(run(tmp_path, body, streams={})))
    session = open_session(tmp_path / "in.onnx", OrtSettings(optimized=False, profile_prefix=tmp_path / "profile"))
    session.run(None, FEED)
    profile = Path(session.end_profiling())
    kernels = [event for event in json.loads(profile.read_text()) if event["name"].endswith("_kernel_time")]
    profile.write_text(json.dumps([event | {"dur": micros} for micros, event in enumerate(kernels, 1)]))
    rows = run(tmp_path, body, profile, streams={}).streams.assignments
    assert [(row.node, row.end_us - row.start_us) for row in rows] == list(zip(names, range(1, 6), strict=True))


def test_a_roofline_is_the_slower_of_computing_and_moving(tmp_path):
    body = "{ t = Transpose(x) m = MatMul(x, t) y = MatMul(m, x) }"
    device = {"flops": 1e6, "bandwidth": 4e6, "launch_us": 1}
    rows = run(tmp_path, body, streams={"device": device}, sample_shapes={"x": [8, 4]}).streams.assignments
    assert [row.end_us - row.start_us for row in rows] == pytest.approx([1 + 256 / 4, 1 + 512, 1 + 512])


def test_a_stale_declared_size_never_sizes_a_buffer(tmp_path):
    body = "<float[1, 4] a, float[1, 4] b> { a = Neg(x) b = local.Unknown(a) y = Add(a, b) }"
    memory = run(tmp_path, body, memory={}, sample_shapes={"x": [100, 4]}).memory
    assert (memory.buffers[0].tensor, memory.buffers[0].bytes) == ("a", 1600)
    assert "b" in [row.tensor for row in memory.unknown_size]
    assert (memory.input_shapes, memory.notes) == ({"x": [100, 4]}, [])


def test_a_guessed_input_size_is_noted(tmp_path):
    assert "'x' is dynamic and was taken to be [1, 4]" in run(tmp_path, BRANCHES, memory={}).memory.notes[0]


@pytest.mark.parametrize(
    "stage", [{"order": "memory"}, {"streams": {}}, {"streams": {"measure": True}}, {"memory": {}}]
)
def test_an_input_that_the_outputs_do_not_need_may_have_a_sample_shape(tmp_path, stage):
    onnx.save(
        parse("g (float[N] x, float[M] z) => (float[N] a, float[M] b) { a = Neg(x) b = Neg(z) }"), tmp_path / "in"
    )
    spec = {"outputs": ["a"], "sample_shapes": {"x": [5], "z": [7]}, **stage}
    report = graphmill.run(tmp_path / "in", spec, tmp_path / "out")
    assert all(plan.input_shapes == {"x": [5]} for plan in (report.streams, report.memory) if plan)
