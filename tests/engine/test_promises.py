import os
import subprocess
import sys

import onnx
import pytest

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.job import JobFiles
from graphmill.engine.pipeline import run_job
from graphmill.engine.spec import JobSpec
from tests.support.rewriting import optimized, parse, run_spec

MODEL = """<ir_version: 8, opset_import: ["" : 15], producer_name: "farm", metadata_props: ["k" : "v"]>
g (float[batch,seq,4] x, float[batch,1,1] gain, float[4] bias) => (float[batch,?] y, int64[3] dims)
<float[4] bias = {0,0,0,0}, int64[1] first = {0}, int64[1] rest = {-1}> {
  i = Identity(x)  hidden = Tanh(i)  scaled = Mul(hidden, gain)  shifted = Add(scaled, bias)
  dims = Shape(shifted)  n = Gather(dims, first)  t = Concat<axis=0>(n, rest)  y = Reshape(shifted, t) }"""


def declared(infos):
    return [onnx.printer.to_text(onnx.GraphProto(input=[info])).split("(")[1].split(")")[0] for info in infos]


def test_the_interface_opset_and_metadata_are_unchanged():
    original, result = parse(MODEL), optimized(MODEL)
    assert result.report.optimize.nodes_after < result.report.optimize.nodes_before
    assert (result.model.graph.input, result.model.graph.output) == (original.graph.input, original.graph.output)
    for model in (original, result.model):
        model.ClearField("graph")
    assert result.model == original


@pytest.mark.parametrize(("ir_version", "ops", "inputs"), [(3, ["Pow"], ["x", "n"]), (4, ["Neg", "Pow"], ["x", "k"])])
def test_an_initializer_that_is_an_input_is_constant_only_before_ir_4(ir_version, ops, inputs):
    text = "g (float[2] x, float[2] k) => (float[2] y) <float[2] k = {2, 3}> { n = Neg(k)  y = Pow(x, n) }"
    result = optimized(parse(text, 8, ir_version))
    assert (result.ops, [info.name for info in result.model.graph.input]) == (ops, inputs)


def test_the_same_input_gives_the_same_bytes_in_any_process(tmp_path):
    onnx.save(parse(MODEL), tmp_path / "in.onnx")
    script = "import sys, graphmill; graphmill.run('in.onnx', {'verify': False}, sys.argv[1])"
    for seed in "12":
        subprocess.run(
            [sys.executable, "-c", script, seed], cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed}, check=True
        )
    assert (tmp_path / "1/model.onnx").read_bytes() == (tmp_path / "2/model.onnx").read_bytes()


def test_input_shapes_pin_every_dim_of_that_name():
    result = run_spec(parse(MODEL), {"input_shapes": {"x": [2, 3, 4]}})
    assert declared(result.model.graph.input) == ["float[2,3,4] x", "float[2,1,1] gain", "float[4] bias"]
    assert declared(result.model.graph.output) == ["float[2,12] y", "int64[3] dims"]
    assert result.constant("dims").tolist() == [2, 3, 4]


def test_sample_shapes_size_the_flops_and_leave_the_dims_dynamic():
    result = run_spec(parse(MODEL), {"sample_shapes": {"x": [2, 3, 4]}})
    assert result.model.graph.input == parse(MODEL).graph.input
    assert result.report.optimize.after.flops == 3 * 24


def test_outputs_keep_only_what_they_need():
    result = run_spec(parse(MODEL), {"outputs": ["hidden"]})
    assert (result.ops, declared(result.model.graph.output)) == (["Tanh"], ["float[batch,seq,4] hidden"])
    assert declared(result.model.graph.input) == ["float[batch,seq,4] x"]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"outputs": ["hiden"]}, "no tensor 'hiden'; did you mean 'hidden'"),
        ({"input_shapes": {"z": [1]}}, "no input 'z'"),
        ({"input_shapes": {"x": [1, 2, 5]}}, r"does not fit input 'x', which is \[batch, seq, 4\]"),
        ({"sample_shapes": {"x": [1, 2, 4], "gain": [2, 1, 1]}}, "dim 'batch' is 2"),
        ({"optimise": {}}, "spec.optimise: unknown key"),
    ],
)
def test_a_spec_that_does_not_fit_names_the_cause(spec, cause):
    with pytest.raises(InvalidSpecError, match=cause):
        run_spec(parse(MODEL), spec)


def test_the_input_is_never_overwritten(tmp_path):
    onnx.save(parse(MODEL), tmp_path / "model.onnx")
    with pytest.raises(InvalidSpecError, match="overwrite the input"):
        run_job(JobFiles(tmp_path / "model.onnx"), JobSpec(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert onnx.load(tmp_path / "model.onnx") == parse(MODEL)
