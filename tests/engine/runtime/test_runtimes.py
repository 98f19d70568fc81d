"""A runtime that is added as the docs say is used by jobs, and is isolated like the built-in one."""

import json
import tomllib
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.runtime.isolation.process import current_process
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.ort_private import cpu_kernels, skip_input_check
from graphmill.engine.runtime.runner import REFERENCE
from tests.support.compress_traps import build, dense, noise
from tests.support.compressing import compressed, draw
from tests.support.doc_examples import blocks_of
from tests.support.rewriting import parse, run_spec

BLOCKS = blocks_of(Path(__file__).parents[3] / "docs/extending.md")
SOURCE, PYPROJECT, SPEC = (
    next(block.text for block in BLOCKS if mark in block.text) for mark in ("(Runtime)", ".runtimes", '"runtime"')
)
VARIANTS = """
import os
from graphmill.engine.runtime.protocol import Capability

class Crashing(Toy):
    def open(self, model, settings):
        os._exit(7)

class Simulator(Toy):
    def describe(self):
        return super().describe()._replace(missing=Capability.TIME)

class Picky(Toy):
    def open(self, model, settings):
        session = super().open(model, settings)
        ops = [node.op_type for node in session.evaluator.proto_.graph.node]
        if "Softsign" in ops:
            os._exit(7)
        if ops == ["Floor"]:
            session.run = lambda feed, *args: {"y": -feed["x"]}
        return session

class Distorting(Toy):
    def open(self, model, settings):
        session = super().open(model, settings)
        if any(node.op_type in ("Cast", "DequantizeLinear") for node in session.evaluator.proto_.graph.node):
            run = session.run
            session.run = lambda *args: {name: -value for name, value in run(*args).items()}
        return session
"""
RELU = "g (float[2, 4] x) => (float[2, 4] y) { y = Relu(x) }"


@pytest.fixture(scope="module", autouse=True)
def _installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    ((group, entries),) = tomllib.loads(PYPROJECT)["project"]["entry-points"].items()
    entries |= {name.lower(): f"toy_runtime:{name}" for name in ("Crashing", "Simulator", "Distorting", "Picky")}
    entries["broken"] = "no_such_module:Runtime"
    (folder / "toy_runtime.py").write_text(SOURCE + VARIANTS)
    (record := folder / "toy-1.dist-info").mkdir()
    (record / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (record / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        current_process().stop()  # a subprocess keeps the path that it started with
        yield
    current_process().stop()


def timed(runtime):
    return run_spec(parse(RELU), {"target": {"runtime": runtime}, "benchmark": True}).report


def test_the_benchmark_runs_in_the_targets_runtime():
    timing = run_spec(parse(RELU), json.loads(SPEC)).report.benchmark
    assert (timing.runtime, timing.cpu) == ("toy 1.0", "my laptop")


@pytest.mark.parametrize(("runtime", "status"), [("toy", "compressed"), ("distorting", "unchanged")])
def test_compression_is_judged_in_the_targets_runtime(runtime, status):
    text = "g (float[n, 128] x) => (float[n, 128] y) { y = MatMul(x, w) }"
    model = build(text, opset=21, w=dense(np.random.default_rng(0), 128, 128))
    result = compressed(model, draw(noise(4, 128), 32), {"target": {"runtime": runtime}}, status=status, types=["int8"])
    assert (result.report.compress.status, result.report.compress.timing.runtime) == (status, "toy 1.0")
    assert not any(node.domain for node in result.model.graph.node)


def test_a_runtime_that_crashes_costs_one_step():
    report = timed("crashing")
    assert report.benchmark is None
    assert {warning.code for warning in report.warnings} == {"not_timed", "runtime_crashed"}


def test_no_time_is_claimed_where_the_device_is_absent():
    report = timed("simulator")
    assert report.benchmark is None and [warning.code for warning in report.warnings] == ["not_timed"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"runtime": "tov"}, "no runtime 'tov'; they are .*toy"),
        ({"runtime": "broken"}, "cannot be imported: .*no_such_module"),
        ({"runtime": "toy", "runtime_options": {"colour": 1}}, "runtime_options: .*colour"),
        ({"extends": "onnxruntime", "runtime_options": {"colour": 1}}, "runtime_options: .*colour"),
        ({"runtime_options": {"device": "a"}}, "names no runtime"),
    ],
)
def test_a_wrong_runtime_or_option_is_refused(target, message):
    with pytest.raises(InvalidSpecError, match=message):
        run_spec(parse(RELU), {"target": target})


def test_a_model_that_does_not_load_is_refused_without_its_path(tmp_path):
    runtime = JobRuntime(REFERENCE, 60, 1024, tmp_path)
    onnx.save(parse(RELU), path := tmp_path / "model.onnx")
    assert runtime.refusals(path) == []
    onnx.save(parse(RELU.replace("Relu", "Unknown")), path)
    ((reason, node),) = runtime.refusals(path)
    assert "Unknown" in reason and str(tmp_path) not in reason and node is None


def test_the_private_names_of_onnx_runtime_still_do_their_jobs():
    assert any(first <= 14 <= last and "tensor(float)" in types for first, last, types in cpu_kernels()["", "Relu"])
    session = onnxruntime.InferenceSession(parse(RELU).SerializeToString(), providers=["CPUExecutionProvider"])
    with pytest.raises(ValueError, match="Required inputs"):
        session.run(None, {})
    skip_input_check(session)
    with pytest.raises(Exception, match="Missing Input: x"):
        session.run(None, {})


def test_a_crash_of_the_compiler_is_traced_to_its_node_which_is_then_lowered():
    model = parse("g (float[2, 4] x) => (float[2, 4] y) { a = Relu(x) b = Softsign(a) y = Tanh(b) }")
    result = run_spec(model, {"target": {"runtime": "picky"}})
    assert (result.report.target.fits, result.report.target.checked_by) == (True, "toy 1.0")
    assert "Softsign" not in result.ops and result.report.target.run.status == "passed"


def test_rules_are_left_out_if_the_runtime_gets_only_their_result_wrong():
    text = "g (float[2, 4] x) => (float[2, 4] y) { a = Neg(x) b = Neg(a) y = Floor(b) }"
    result = run_spec(parse(text), {"target": {"runtime": "picky"}})
    assert result.report.target.fits and result.ops == ["Neg", "Neg", "Floor"]
    assert [warning.code for warning in result.report.warnings] == ["rules_left_out"]
