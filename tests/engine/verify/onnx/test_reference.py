"""The original is opened in every form that a job accepts, with the interface that the spec asks for."""

from functools import partial

import onnx
import pytest

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats import onnx as onnx_format
from graphmill.engine.formats.onnx import files, reader
from graphmill.engine.job import JobFiles
from graphmill.engine.pipeline import run_job
from graphmill.engine.rewrite.registry import register
from graphmill.engine.spec import JobSpec
from tests.support.verifying import scaling, verdict, verified, with_weights

TEXT = """g (float[N,64] x, float[N,32] other) => (float[N,32] y, float[N,32] z) {
    m = MatMul(x, w)  s = Sin(m)  y = Cos(s)  z = Add(other, y)
}"""


def model():
    return with_weights(TEXT, w=(64, 32))


def written_as(format):
    def write(folder):
        onnx.save(model(), folder / "blob", format=format)
        return JobFiles(folder / "blob", data={})

    return write


def beside_its_data(folder):
    (folder / "weights").mkdir()
    onnx.save(model(), folder / "blob", save_as_external_data=True, location="weights/w.bin")
    return JobFiles(folder / "blob")


def with_uploaded_data(folder):
    model_path = beside_its_data(folder).model
    return JobFiles(model_path, data={"w.bin": (folder / "weights/w.bin").rename(folder / "another blob")})


FORMS = {
    "binary": written_as("protobuf"),
    "onnxtxt": written_as("onnxtxt"),
    "textproto": written_as("textproto"),
    "external data": beside_its_data,
    "uploaded external data": with_uploaded_data,
}
each_form = pytest.mark.parametrize("write", FORMS.values(), ids=FORMS)


@each_form
def test_a_wrong_rule_is_caught(write, tmp_path):
    with register(scaling("Sin", 1.01)):
        verification = run_job(write(tmp_path), JobSpec(), tmp_path / "out").verification
    assert (verification.status, [entry.rule for entry in verification.rolled_back]) == ("passed", ["scale_sin"])


@each_form
def test_a_fault_in_our_reader_is_caught_and_leaves_no_result(write, tmp_path, monkeypatch):
    def misread(proto, *rest):
        proto.graph.node[1].op_type = "Tan"
        return reader.read_model(proto, *rest)

    monkeypatch.setattr(files, "read_model", misread)
    with pytest.raises(VerificationError):
        run_job(write(tmp_path), JobSpec(), tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_result_with_external_data_is_verified_and_redone(tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_format, "save", partial(files.save, max_bytes=1000))
    with register(scaling("Sin", 1.01)):
        report = run_job(beside_its_data(tmp_path), JobSpec(), tmp_path / "out")
    assert (report.verification.status, len(report.verification.rolled_back)) == ("passed", 1)
    assert report.artifacts == ["model.onnx", "model.onnx.data", "rewrites.json", "report.json"]


def test_pinned_dims_are_the_only_ones_tried():
    result = verified(model(), scaling("Sin", 1.01), spec={"input_shapes": {"x": [7, 64]}})
    assert verdict(result) == ("passed", ["scale_sin"])
    assert all(run == {"x": [7, 64], "other": [7, 32]} for run in result.report.verification.runs)


@pytest.mark.parametrize(("output", "inputs"), [("s", ["x"]), ("y", ["x"]), ("z", ["x", "other"])])
def test_a_cut_model_is_compared_on_what_is_left(output, inputs):
    result = verified(model(), scaling("Sin", 1.01), spec={"outputs": [output]})
    assert verdict(result) == ("passed", ["scale_sin"])
    assert list(result.report.verification.runs[0]) == inputs


def test_cutting_away_what_the_runtime_lacks_makes_a_model_verifiable():
    text = """<ir_version: 9, opset_import: ["" : 18, "acme" : 1]>
        g (float[2] x) => (float[2] s, float[2] y) { s = Sin(x)  y = acme.Magic(s) }"""
    assert verdict(verified(text, spec={"outputs": ["s"]})) == ("passed", [])


def test_a_raised_opset_is_compared_with_the_model_as_it_came():
    text = "g (float[N,2,3] x) => (float[N,2,3] y) { s = Sin(x)  y = Softmax<axis=1>(s) }"
    result = verified(text, scaling("Sin", 1.01), spec={"optimize": {"opset": 21}}, opset=11)
    assert (verdict(result), result.model.opset_import[0].version) == (("passed", ["scale_sin"]), 21)
