"""Wrong rules are found, named and left out."""

import numpy as np
import pytest
from onnx import TensorProto

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats.onnx import writer
from graphmill.engine.rewrite.rule import rule
from tests.support import judge
from tests.support.rewriting import parse
from tests.support.verifying import dropping, scaling, verdict, verified, with_weights

LAYERS = """g (float[N,32] x) => (float[N,8] y) {
    a = Identity(x)  m = MatMul(a, w)  h = Add(m, b)  i = Identity(h)  r = Tanh(i)  j = Identity(r)  y = MatMul(j, v)
}"""
SINE = "g (float[N,4] x) => (float[N,4] y) { s = Sin(x)  y = Cos(s) }"


def layers():
    return with_weights(LAYERS, w=(32, 64), b=(64,), v=(64, 8))


@rule("Add", priority=0)
def bias_off_by_one_percent(node, rewrite):
    bias = node.inputs[1]
    if bias.name != "b":
        return None
    return rewrite.op("Add", node.inputs[0], rewrite.constant(bias.array() * np.float32(1.01)))


def test_a_right_result_passes_at_several_sizes():
    result = verified(layers())
    verification = result.report.verification
    assert verdict(result) == ("passed", [])
    assert verification.reason is None
    assert {run["x"][0] for run in verification.runs} == {1, 2, 3}


def test_a_bias_off_by_one_percent_is_rolled_back_and_the_other_rules_stay():
    result = verified(layers(), bias_off_by_one_percent)
    assert verdict(result) == ("passed", ["bias_off_by_one_percent"])
    assert "is off by up to" in result.report.verification.rolled_back[0].reason
    assert "bias_off_by_one_percent" not in result.rules
    assert result.model == verified(layers()).model
    assert judge.fault(layers(), result.model, judge.generated_feeds(layers()), 1e-5) is None


def test_two_wrong_rules_are_both_rolled_back():
    status, rules = verdict(verified(layers(), bias_off_by_one_percent, dropping("Tanh")))
    assert (status, sorted(rules)) == ("passed", ["bias_off_by_one_percent", "drop_tanh"])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_a_rule_that_is_right_only_when_a_dim_is_one(axis):
    text = f"g (float[A,B,C] x) => (float[A,B,C] y) <int64 k = {{{axis}}}> {{ c = CumSum(x, k)  y = Sin(c) }}"
    assert verdict(verified(text, dropping("CumSum"))) == ("passed", ["drop_cumsum"])


@pytest.mark.parametrize("shape", ["N,3", "3,N", "N,M"])
def test_a_rule_that_is_wrong_only_when_a_dim_is_one(shape):
    text = f"g (float[{shape}] x) => (float[] y) {{ s = Squeeze(x)  y = Sin(s) }}"
    assert verdict(verified(text, dropping("Squeeze"))) == ("passed", ["drop_squeeze"])


def test_a_rule_that_is_wrong_only_for_negative_integers():
    text = "g (int32[N,8] x) => (int32[N,8] y) { a = Abs(x)  y = Neg(a) }"
    assert verdict(verified(text, dropping("Abs"))) == ("passed", ["drop_abs"])


def test_a_masks_huge_fill_does_not_hide_an_error():
    text = """g (float[N,8] x) => (float[N,8] y) <bool[8] keep = {1,0,0,0,0,0,0,0}, float fill = {-3e38}> {
        s = Sin(x)  y = Where(keep, s, fill)
    }"""
    assert verdict(verified(text, scaling("Sin", 1.001))) == ("passed", ["scale_sin"])


def test_a_result_that_does_not_load_is_a_mismatch():
    @rule("Sin")
    def compute_in_bfloat16(node, rewrite):  # legal from opset 22, but ONNX Runtime has no such kernel
        if node.changed_by is not None:
            return None
        narrow = rewrite.op("Cast", node.inputs[0], to=TensorProto.BFLOAT16)
        return rewrite.op("Cast", rewrite.op("Sin", narrow), to=TensorProto.FLOAT)

    result = verified(parse(SINE, 22, 10), compute_in_bfloat16)
    assert verdict(result) == ("passed", ["compute_in_bfloat16"])
    reason = result.report.verification.rolled_back[0].reason
    assert "loads the original but not the result" in reason and "Sin" in reason


def test_a_result_that_does_not_run_is_a_mismatch():
    @rule("Sin")
    def pin_the_batch(node, rewrite):
        x = node.inputs[0]
        return None if x.producer else rewrite.like(node, rewrite.op("Reshape", x, rewrite.ints([2, 4])))

    result = verified(SINE, pin_the_batch)
    assert verdict(result) == ("passed", ["pin_the_batch"])
    assert "the result fails" in result.report.verification.rolled_back[0].reason


def test_a_fault_in_our_writer_fails_the_job(monkeypatch):
    write_node = writer.write_node

    def miswrite(node, proto, *rest):
        write_node(node, proto, *rest)
        proto.op_type = "Tan" if node.op == "Sin" else node.op

    monkeypatch.setattr(writer, "write_node", miswrite)
    with pytest.raises(VerificationError, match="before any rule has run: output 'y' is off"):
        verified(SINE)


@pytest.mark.parametrize(
    ("tolerance", "factor", "rolled_back"),
    [
        ({"rtol": 0.02}, 1.01, []),
        ({"rtol": 0.005}, 1.01, ["scale_cos"]),
        ({"atol": 0.02}, 1.01, []),
        ({"atol": 0.005}, 1.01, ["scale_cos"]),
        ({}, 1.000001, []),
        ({"rtol": 0}, 1.000001, ["scale_cos"]),
    ],
)
def test_the_users_tolerance_decides(tolerance, factor, rolled_back):
    assert verdict(verified(SINE, scaling("Cos", factor), spec={"verify": tolerance})) == ("passed", rolled_back)


def test_turned_off_it_says_so_and_keeps_the_wrong_rule():
    result = verified(SINE, dropping("Sin"), spec={"verify": False})
    assert (verdict(result), result.ops) == (("skipped", []), ["Cos"])


def test_a_model_that_the_runtime_cannot_load_is_skipped_with_the_reason():
    text = """<ir_version: 9, opset_import: ["" : 18, "acme" : 1]>
        g (float[2] x) => (float[2] y) { a = Identity(x)  y = acme.Magic(a) }"""
    result = verified(parse(text))
    assert (verdict(result), result.ops) == (("skipped", []), ["Magic"])
    assert "Magic" in result.report.verification.reason
    assert "in.onnx" not in result.report.verification.reason
