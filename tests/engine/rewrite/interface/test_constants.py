import numpy as np
import onnx
import pytest

from graphmill.engine.errors import GraphmillError, VerificationError
from graphmill.engine.rewrite.interface import onnx as onnx_interface
from graphmill.engine.rewrite.interface import pinning
from tests.support.rewriting import parse
from tests.support.verifying import verified

TEXT = """g (float[n,3] x, int32 rate, bool[1] flag, float[n,3] gain) => (float[n,3] y) <int32 fast = {16000}> {
    is_fast = Equal(rate, fast)
    z = If(is_fast) <then_branch = a () => (float[n,3] p) { p = Sin(x) },
                     else_branch = b () => (float[n,3] q) { q = Cos(x) }>
    scaled = Mul(z, gain)
    y = If(flag) <then_branch = c () => (float[n,3] r) { r = Tanh(scaled) },
                  else_branch = d () => (float[n,3] s) { s = Neg(scaled) }> }"""


@pytest.mark.parametrize(
    ("spec", "inputs", "ops"),
    [
        ({"constants": {"rate": 16000, "flag": True}}, "x[FLOAT, nx3] gain[FLOAT, nx3]", "Sin Mul Tanh"),
        ({"constants": {"rate": 8e3, "flag": [0], "gain": [[1, 2, 3.5]]}}, "x[FLOAT, 1x3]", "Cos Mul Neg"),
        ({"constants": {"rate": 0, "flag": 1, "gain": 1}, "dims": {"n": 2}}, "x[FLOAT, 2x3]", "Cos Tanh"),
        ({"constants": {"rate": 0, "flag": 1}, "inputs": ["scaled"]}, "scaled[FLOAT, nx3]", "Tanh"),
        ({"constants": {"rate": 0}, "outputs": ["z"], "rename": {"x": "audio"}}, "audio[FLOAT, nx3]", "Cos"),
    ],
)
def test_fixed_inputs_are_gone_with_their_branches(spec, inputs, ops):
    result = verified(TEXT, spec=spec)
    assert " ".join(onnx.helper.printable_value_info(value)[1:] for value in result.model.graph.input) == inputs
    assert (result.ops, result.report.verification.status) == (ops.split(), "passed")
    assert result.report.verification.untaken_branches == []
    onnx.checker.check_model(result.model, full_check=True)


def test_text_and_an_input_with_a_default_can_be_fixed():
    text = """g (string[1] language, string[n] words, float[1] bias) => (bool[n] y, float[n] z) <float[1] bias = {1}> {
        y = Equal(words, language) f = Cast<to = 1>(y) z = Add(f, bias) }"""
    result = verified(parse(text, 19), spec={"constants": {"language": "en", "bias": 2}})
    assert [value.name for value in result.model.graph.input] == ["words"]
    assert (result.constant("language").tolist(), result.constant("bias").tolist()) == (["en"], [2])


@pytest.mark.parametrize("extra", [{}, {"rate": np.array(16000)}])
def test_samples_may_still_hold_a_fixed_input(extra):
    samples = {"x": np.ones((2, 3)), "gain": np.ones((2, 3))} | extra
    spec = {"constants": {"rate": 16000, "flag": True}, "verify": {"generate": False}}
    verdict = verified(TEXT, spec=spec, samples=samples).report.verification
    assert (verdict.samples, verdict.runs) == (1, [{"x": [2, 3], "gain": [2, 3]}])


def test_verification_does_not_trust_the_fixed_value(monkeypatch):
    monkeypatch.setattr(onnx_interface, "fix_inputs", lambda model, _: pinning.fix_inputs(model, {"rate": 1}))
    with pytest.raises(VerificationError, match="with its new interface"):
        verified(TEXT, spec={"constants": {"rate": 16000}})


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rates": 1}, "no input 'rates'; did you mean 'rate'"),
        ({"rate": 0.5}, "takes int32, which cannot hold 0.5"),
        ({"rate": 2**40}, "cannot hold"),
        ({"rate": "fast"}, "cannot hold 'fast'"),
        ({"rate": None}, "cannot hold None"),
        ({"rate": [1]}, "does not fit input 'rate'"),
        ({"flag": 2}, "takes bool"),
        ({"gain": [[1e39, 0, 0]]}, "takes float32"),
        ({"gain": [[1, 2, 3], [1]]}, "differ in length"),
        ({"gain": 1}, "pin its dims too"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(given, message):
    with pytest.raises(GraphmillError, match=f"constants: .*{message}"):
        verified(TEXT, spec={"constants": given})
