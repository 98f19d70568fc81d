"""ONNX Runtime cannot run these opsets, so the tests look at the nodes."""

from pathlib import Path

import onnx
import pytest

from tests.support import judge
from tests.support.rewriting import parse, run_spec

FAULTS = Path(__file__).parents[2] / "faults"
UNVERIFIED = {"verify": False}


def warned_ops(result):
    (warning,) = [found for found in result.report.warnings if found.code == "op_version_too_new"]
    return warning.message.split(": ")[1].split(". ")[0]


def test_a_gemm_of_any_rank_keeps_its_scale():
    original = judge.load(FAULTS / "gemm29_scale_along_rows.onnxtxt")
    result = run_spec(original, UNVERIFIED)
    assert (result.ops, warned_ops(result)) == (["Gemm", "Mul"], "Gemm")
    assert result.constant("w").tolist() == [[1, 2], [3, 4]]
    onnx.checker.check_model(result.model, full_check=True)


def test_known_ops_of_that_opset_are_rewritten_but_not_into_a_too_new_one():
    text = "g (float[2,2] x) => (float[2,2] y) { a = Identity(x)  b = MatMul(a, a)  y = Add(b, x) }"
    result = run_spec(parse(text, 29, 13), UNVERIFIED)
    assert (result.ops, result.report.warnings) == (["MatMul", "Add"], [])


def test_a_function_with_a_too_new_op_is_not_inlined():
    model = parse("""<ir_version: 13, opset_import: ["" : 29, "local" : 1]>
        g (float[1,2,2] x) => (float[1,2,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2,1] c = {10, 100}> {
          a = local.Layer(x, w)  y = Mul(a, c) }
        <domain: "local", opset_import: ["" : 29]> Layer (u, v) => (r) { t = Identity(u)  r = Gemm(t, v) }""")
    assert run_spec(model, UNVERIFIED).ops == ["Layer", "Mul"]


@pytest.mark.parametrize(
    ("standard", "ml", "ops", "warned"),
    [
        (99, 3, ["Neg", "Neg", "Binarizer"], "Neg"),
        (18, 99, ["Binarizer", "Binarizer"], "ai.onnx.ml.Binarizer"),
    ],
)
def test_nothing_is_assumed_of_an_opset_that_onnx_does_not_know(standard, ml, ops, warned):
    model = parse(f"""<ir_version: 10, opset_import: ["" : {standard}, "ai.onnx.ml" : {ml}]>
        g (float[2] x) => (float[2] y) {{
          a = Neg(x)  b = Neg(a)  unread = ai.onnx.ml.Binarizer(b)  y = ai.onnx.ml.Binarizer(b) }}""")
    result = run_spec(model, UNVERIFIED)
    assert (result.ops, warned_ops(result)) == (ops, warned)
    assert {node.domain for node in result.model.graph.node} <= {"", "ai.onnx.ml"}
