"""Rewrites that are valid but unwanted are refused without blaming the rule."""

from pathlib import Path

import onnx
import pytest

from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles
from graphmill.engine.passes import register, rule
from graphmill.engine.rewrite import driver
from graphmill.engine.rewrite.registry import all_rules
from graphmill.engine.rewrite.rule import Phase
from graphmill.engine.rewrite.spill import Spill
from graphmill.engine.spec import JobSpec
from tests.support.rewriting import parse, run_spec


def run(text, *rules):
    with register(*rules):
        result = run_spec(parse(text), {"verify": False})
    assert result.report.optimize.failed_rules == {}
    return result


def rewritten(text, rules, folder: Path, veto=None):
    onnx.save(parse(text), folder / "model.onnx")
    model = load_model(JobFiles(folder / "model.onnx"))
    log = driver.apply_rules(model, rules, JobSpec(), Spill(None), veto=veto)
    assert (log.failed, log.looping) == ({}, [])
    return [node.op for node in model.graph.nodes], log.history


@pytest.mark.parametrize(("dtype", "ops"), [("int32", ["Sub", "Div"]), ("float", ["Div"])])
def test_an_integer_divisor_never_becomes_a_constant_zero(dtype, ops):
    @rule("Sub")
    def cancel(node, rewrite):
        return rewrite.constant([0, 0], dtype.replace("float", "float32"))

    assert run(f"g ({dtype}[2] x) => ({dtype}[2] y) {{ z = Sub(x, x)  y = Div(x, z) }}", cancel).ops == ops


@pytest.mark.parametrize(("source", "op"), [("DequantizeLinear(q, s)", "MatMul"), ("Cast<to=1>(q)", "Einsum")])
def test_an_op_that_reads_a_dequantized_tensor_keeps_its_form(source, op):
    @rule("MatMul")
    def to_einsum(node, rewrite):
        return rewrite.op("Einsum", *node.inputs, equation="ij,jk->ik")

    text = f"g (int8[2,2] q, float s, float[2,2] w) => (float[2,2] y) {{ x = {source}  y = MatMul(x, w) }}"
    assert run(text, to_einsum).ops[-1] == op


def test_a_rule_may_fuse_a_dequantization_away():
    @rule("MatMul")
    def to_integer_product(node, rewrite):
        left, right = (value.produced_by("DequantizeLinear") for value in node.inputs)
        product = rewrite.op("Cast", rewrite.op("MatMulInteger", left.inputs[0], right.inputs[0]), to=1)
        return rewrite.op("Mul", product, rewrite.op("Mul", left.inputs[1], right.inputs[1]))

    text = """g (int8[2,2] p, int8[2,2] q, float s) => (float[2,2] y) {
      a = DequantizeLinear(p, s)  b = DequantizeLinear(q, s)  y = MatMul(a, b) }"""
    assert run(text, to_integer_product).rules["to_integer_product"] == 1


def test_a_veto_keeps_rules_from_making_an_op(tmp_path):
    text = "g (float[2,2] a, float[2,2] b, float[2] c) => (float[2,2] y) { p = MatMul(a, b)  y = Add(p, c) }"

    def no_gemm(edit):
        return any(node.op == "Gemm" for node in edit.made)

    assert rewritten(text, all_rules(), tmp_path)[0] == ["Gemm"]
    assert rewritten(text, all_rules(), tmp_path, no_gemm)[0] == ["MatMul", "Add"]


def test_an_earlier_phase_tidies_up_after_a_later_one_but_does_not_undo_it(tmp_path, monkeypatch):
    @rule("Neg")
    def neg_to_mul(node, rewrite):
        return rewrite.op("Mul", rewrite.op("Identity", node.inputs[0]), rewrite.constant(-1, "float32"))

    @rule("Mul")
    def mul_to_neg(node, rewrite):
        return rewrite.op("Neg", node.inputs[0])

    @rule("Identity")
    def drop_identity(node, rewrite):
        return node.inputs[0]

    phases = {neg_to_mul: Phase.FUSE, mul_to_neg: Phase.SIMPLIFY, drop_identity: Phase.SIMPLIFY}
    monkeypatch.setattr(driver, "phase_of", phases.get)
    text = "g (float[2] x) => (float[2] y) <float m = {-1}> { y = Mul(x, m) }"
    assert rewritten(text, list(phases), tmp_path) == (["Mul"], ["mul_to_neg", "neg_to_mul", "drop_identity"])


def test_a_layer_with_a_dequantized_weight_may_take_another_input():
    text = """g (float[1,1,4] x, int8[1,1,3] q, float s) => (float[1,1,4] y) <int64[6] pads = {0,0,1,0,0,1}> {
      w = DequantizeLinear(q, s)  p = Pad(x, pads)  y = Conv(p, w) }"""
    assert run(text).ops == ["DequantizeLinear", "Conv"]
