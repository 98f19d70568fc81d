import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphmill
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.job import JobFiles
from graphmill.engine.spec import parse_spec
from graphmill.engine.verify.comparing import compare_models
from tests.support.compress_traps import build, dense, normal

WEIGHTS = dense(np.random.default_rng(0), 32, 32)
ORIGINAL = build("g (float[n, 32] x) => (float[n, 32] logits) { logits = MatMul(x, w) }", w=WEIGHTS)


def lossy_copy(error):
    """Another tool has renamed its input and its output, and made the input a double."""
    text = "g (double[n, 32] a) => (float[n, 32] b) { c = Cast<to = 1>(a) b = MatMul(c, w) }"
    return build(text, w=WEIGHTS + error * dense(np.random.default_rng(1), 32, 32))


@pytest.fixture
def compare(tmp_path):
    def run(other, rows=0, **spec):
        first, second, samples = tmp_path / "a.onnx", tmp_path / "b.onnx", tmp_path / "samples.npz"
        onnx.save(ORIGINAL, first)
        onnx.save(other, second)
        np.savez(samples, x=normal(np.random.default_rng(2), rows, 32))
        return compare_models(JobFiles(first, samples=samples if rows else None), JobFiles(second), parse_spec(spec))

    return run


@pytest.mark.parametrize(
    ("error", "rows", "budget", "status", "text"),
    [
        (0.02, 40, {}, "passed", "shown on 40 samples"),
        (0.3, 40, {}, "failed", "the KL divergence of 'logits' uses"),
        (0.3, 40, {"max_kl": 0.2}, "passed", "limit 0.2"),
        (1e-4, 40, {"min_top1": 0.99}, "inconclusive", "samples in all would show it"),
        (0.02, 0, {}, "inconclusive", "generated inputs"),
    ],
)
def test_a_lossy_copy_passes_only_if_its_budget_is_shown(compare, error, rows, budget, status, text):
    found = compare(lossy_copy(error), rows, compress=budget)
    assert found.status == status and text in str(found)


def test_a_copy_is_timed_on_its_own_inputs(compare):
    found = compare(lossy_copy(0), 8, benchmark=True)
    assert found.status == "passed" and found.benchmark.rounds > 0 and "a ratio of" in str(found)


def test_a_copy_that_overflows_in_real_float16_fails(compare):
    text = """g (float[n, 32] x) => (float[n, 32] logits) <float k = {300.0}> {
        h = Cast<to = 10>(x) s = Cast<to = 10>(k)
        a = Mul(h, s) b = Mul(a, s) c = Div(b, s) d = Div(c, s) e = Cast<to = 1>(d) logits = MatMul(e, w) }"""
    assert compare(build(text, w=WEIGHTS), 16, compress={}).status == "failed"


def test_the_library_and_the_command_take_a_budget(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(ORIGINAL, "a.onnx")
    onnx.save(lossy_copy(0.05), "b.onnx")
    np.savez("s.npz", x=normal(np.random.default_rng(2), 40, 32))
    for options, status in (({"budget": {}}, "passed"), ({"max_kl": 1e-4}, "failed"), ({}, "failed")):
        assert graphmill.compare("a.onnx", "b.onnx", samples="s.npz", target="onnxruntime", **options).status == status
    command = [sys.executable, "-m", "graphmill", "compare", "a.onnx", "b.onnx", "--samples", "s.npz"]
    done = subprocess.run([*command, "--budget", "{}", "--min-cosine", "0.9999"], capture_output=True, text=True)
    assert done.returncode == 1 and "the cosine of 'logits' uses" in done.stdout


def test_there_is_one_largest_error(compare):
    other = build("g (float[n, 32] x) => (float[n, 32] logits) { logits = MatMul(x, w) }", w=1.1 * WEIGHTS)
    found = compare(other)
    printed = re.findall(r"(?:off by up to|largest error) ([\d.]*\d)", str(found))
    assert printed == [f"{found.outputs[0].max_error:.3g}"] * 2


def test_a_tolerance_and_a_budget_exclude_each_other(compare):
    with pytest.raises(InvalidSpecError, match="either a tolerance or a budget"):
        compare(ORIGINAL, compress={}, verify={"atol": 1})
