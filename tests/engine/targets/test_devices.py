"""The real compilers have the last word. A test is skipped where its runtime's extra is not installed."""

import json
import os
import subprocess
import sys
from random import Random

import numpy as np
import onnx
import pytest

import graphmill
from benchmarks import op_forms
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.report.summary import target_notes
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.targets import catalog
from tests.support.compilers import each, form, needs, verdict
from tests.support.compress_traps import build, dense, noise, normal
from tests.support.compressing import compressed, draw, warning_codes
from tests.support.rewriting import parse, run_spec

DET = "g (float[2, 3, 3] x) => (float[2] y) { a = Relu(x) [odd] d = Det(a) y = Sigmoid(d) }"


@pytest.fixture
def table(monkeypatch):
    """Changes the conditions of a built-in target."""

    def change(name, **conditions):
        targets = catalog.built_in_targets()
        changed = TargetSpec.model_validate(targets[name].conditions.model_dump() | conditions)
        monkeypatch.setitem(targets, name, targets[name].model_copy(update={"conditions": changed}))

    return change


def without_runtime(name):
    return catalog.built_in_targets()[name].conditions.model_dump(exclude={"runtime", "runtime_options"})


def fits_table(name, model):
    spec = {"target": without_runtime(name), "optimize": {"only": ["inline_functions"]}, "verify": False}
    return run_spec(model, spec).report.target.fits


def small_net():
    rng = np.random.default_rng(0)
    text = """g (float[1, 16, 12, 12] x) => (float[1, 144, 64] y) <int64[3] s = {1, 32, 144}> {
        a = Conv<pads = [1, 1, 1, 1]>(x, v, b) r = Relu(a) c = Conv<pads = [1, 1, 1, 1]>(r, u)
        f = Reshape(c, s) t = Transpose<perm = [0, 2, 1]>(f) y = MatMul(t, w) }"""
    weights = {"v": normal(rng, 32, 16, 3, 3, fan_in=144), "u": normal(rng, 32, 32, 3, 3, fan_in=288)}
    return build(text, b=normal(rng, 32), w=dense(rng, 32, 64), **weights)


@pytest.mark.parametrize("name", each())
def test_a_result_is_checked_and_run_in_its_runtime(name):
    report = run_spec(small_net(), {"target": name, "benchmark": {"threads": 2}}).report
    assert report.target.fits and report.target.checked_by.startswith(f"{name} ")
    assert report.target.run.status == "passed" or "no GPU" in report.target.run.reason
    if name in ("opencv", "openvino"):
        assert (report.benchmark.runtime, report.benchmark.threads) == (report.target.checked_by, 2)
    elif report.benchmark is None:
        assert "not_timed" in {warning.code for warning in report.warnings}
    else:
        assert report.benchmark.runtime == report.target.checked_by


@pytest.mark.parametrize("name", each("qnn", "tensorrt", "openvino"))
def test_a_sample_of_the_table_agrees_with_the_compiler(name):
    rng = Random(0)
    for op in rng.sample(sorted(op_forms.OPS), 16):
        plain, *others = op_forms.variants(op)
        for variant in (plain, *rng.sample(others, min(len(others), 1))):
            is_taken = verdict(name, variant.model).objection is None
            assert fits_table(name, variant.model) == is_taken, variant[:3]
            if not is_taken:  # a table says nothing more of an op whose plain form is refused
                break


@needs("qnn")
@pytest.mark.parametrize("name", ["gemm_alpha", "scaled_matmul"])
def test_a_form_that_a_wrong_table_allows_is_lowered_or_never_made(name, table):
    table("qnn", limits={})
    result = run_spec(form(name), {"target": "qnn"})
    assert result.report.target.fits and verdict("qnn", result.model).objection is None


@pytest.mark.parametrize("name", each("qnn", "tensorrt", "openvino"))
def test_a_partition_cuts_where_the_runtime_refuses(name, table, tmp_path):
    table(name, ops=["Det", "Sigmoid"])
    onnx.save(parse(DET), tmp_path / "in.onnx")
    spec = {"target": name, "partition": {}, "optimize": {"only": ["fold_constants"]}}
    report = graphmill.run(tmp_path / "in.onnx", spec, tmp_path / "out")
    assert [row.node for row in report.target.unsupported] == ["odd"]
    assert [(part.kind, part.runtime) for part in report.partition.clusters] == [
        (name, name),
        ("cpu", None),
        (name, name),
    ]
    if name != "tensorrt":
        x = np.random.default_rng(0).random((2, 3, 3), "float32")
        found = graphmill.open_parts(tmp_path / "out", on_target=True).run({"x": x})["y"]
        np.testing.assert_allclose(found, 1 / (1 + np.exp(-np.linalg.det(x))), atol=1e-2)
        assert name != "qnn" or not np.allclose(
            found, graphmill.open_parts(tmp_path / "out").run({"x": x})["y"], 1e-6, 0
        )


@needs("openvino")
def test_the_users_own_conditions_hold_whatever_the_runtime_takes():
    model = parse("g (float[4] x) => (float[4] y) { y = Sin(x) }")
    target = run_spec(model, {"target": {"extends": "openvino", "exclude_ops": ["Sin", "Cos"]}, "optimize": False})
    assert not target.report.target.fits and target.report.target.checked_by


@needs("qnn")
def test_a_result_that_overflows_on_the_device_does_not_fit():
    text = "g (float[2, 8] x) => (float[2, 8] y) <float k = {1e6}> { a = Mul(x, k) b = Abs(a) y = Log(b) }"
    target = run_spec(parse(text), {"target": "qnn"}).report.target
    assert (target.fits, target.run.status) == (False, "failed")


@pytest.mark.parametrize("name", each("qnn", "tensorrt"))
@pytest.mark.parametrize("goal", ["size", "speed"])
def test_a_compressed_result_is_whole_and_claims_no_time_without_the_device(name, goal):
    result = compressed(small_net(), draw(noise(1, 16, 12, 12), 32), {"target": name, "verify": True}, goal=goal)
    report = result.report.compress
    assert result.report.target.fits and verdict(name, result.model).objection is None
    if report.timing is None:
        assert "not_timed" in warning_codes(result) and all(layer.saved_ms is None for layer in report.layers)
        assert goal == "size" or all(layer.form.startswith("int8_static") for layer in report.layers)
    else:
        assert report.timing.runtime.startswith(name)
    assert name != "qnn" or result.report.target.run.status == "passed"


def test_a_missing_provider_is_named():
    target = {"extends": "onnxruntime", "runtime_options": {"provider": "CANNExecutionProvider"}}
    with pytest.raises(InvalidSpecError, match="has no CANNExecutionProvider"):
        run_spec(parse(DET), {"target": target})


def test_a_provider_option_that_names_a_file_is_refused():
    options = {"provider": "QNNExecutionProvider", "provider_options": {"backend_path": "library.so"}}
    with pytest.raises(InvalidSpecError, match="provider_options may be"):
        run_spec(parse(DET), {"target": {"extends": "onnxruntime", "runtime_options": options}})


def test_only_the_table_is_asked_where_the_runtime_is_absent():
    report = run_spec(parse(DET), {"target": "nnapi", "benchmark": True}).report
    assert report.target.checked_by is None and report.benchmark is None
    assert "the table only" in (said := dict(target_notes(report.target.model_dump()))["Checked by"])
    assert "NnapiExecutionProvider" in said


@pytest.mark.parametrize(
    ("name", "graph", "fits"),
    [
        ("nnapi", "(float[4] x) => (float[4] y) <float a = {0}, float b = {6}> { y = Clip(x, a, b) }", True),
        ("nnapi", "(float[4] x) => (float[4] y) <float a = {0}, float b = {1}> { y = Clip(x, a, b) }", False),
        ("nnapi", "(float[2, 3, 4] x, float[2, 4, 3] z) => (float[2, 3, 3] y) { y = MatMul(x, z) }", True),
        ("nnapi", "(float[2, 3, 4] x, float[1, 4, 3] z) => (float[2, 3, 3] y) { y = MatMul(x, z) }", False),
        ("coreml", "(float[4, 2] x, int64[1] i) => (float[1, 2] y) { y = Gather(x, i) }", True),
        ("coreml", "(float[4, 2] x, int64 i) => (float[2] y) { y = Gather(x, i) }", False),
    ],
)
def test_limits_on_several_operands(name, graph, fits):
    assert fits_table(name, parse(f"g {graph}")) == fits


@pytest.mark.parametrize(
    ("name", "node", "fits"),
    [
        ("coreml", 'Resize<mode = "linear">(x, , scales)', True),
        ("coreml", 'Resize<mode = "cubic">(x, , scales)', False),
        ("coreml", 'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, , scales)', True),
        ("coreml", "Resize(x, , scales)", False),
        ("coreml", "GridSample(x, x)", True),
        ("coreml", 'GridSample<mode = "nearest">(x, x)', False),
        ("coreml", 'GridSample<padding_mode = "reflection">(x, x)', False),
        ("coreml", "PRelu(x, slope)", True),
        ("coreml", "PRelu(x, x)", False),
        ("nnapi", "LRN<size = 3>(x)", True),
        ("nnapi", "LRN<size = 3>(row)", False),
    ],
)
def test_forms_that_the_op_builders_refuse(name, node, fits):
    constants = "float[4] scales = {1, 1, 2, 2}, float[2, 1, 1] slope = {1, 2}"
    size = "1, 2, 4, 4" if "Resize" in node else "1, 2, 2" if "row" in node else "1, 2, 2, 2"
    text = f"g (float[1, 2, 2, 2] x, float[1, 2, 2] row) => (float[{size}] y) <{constants}> {{ y = {node} }}"
    assert fits_table(name, parse(text)) == fits


def in_new_process(code, folder, **packages):
    """Runs Python with stand-ins for some packages, and without the variables that turn telemetry off."""
    for name, source in packages.items():
        (folder / f"{name}.py").write_text(source)
    environment = {key: text for key, text in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=folder,
        env=environment | {"PYTHONPATH": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_runtimes_are_listed_with_the_extras_that_are_missing(tmp_path):
    absent = dict.fromkeys(["cv2", "openvino", "onnxruntime_qnn", "tensorrt_rtx_libs"], "raise ImportError('absent')")
    code = "from graphmill.cli import app; app(['runtimes', '--json'])"
    found = {one["name"]: one for one in json.loads(in_new_process(code, tmp_path, **absent))}
    assert found.pop("onnxruntime")["times"] and len(found) == 4
    assert all(f"graphmill[{name}]" in one["reason"] and not one["runs"] for name, one in found.items())


@needs("openvino")
def test_no_library_sends_telemetry(tmp_path):
    code = """
import os
from graphmill.engine.runtime.backends.openvino import OpenVino
print(OpenVino().describe().name, os.environ["ORT_DISABLE_TELEMETRY"])"""
    assert in_new_process(code, tmp_path, openvino_telemetry="raise SystemExit('imported')").split() == [
        "openvino",
        "1",
    ]
