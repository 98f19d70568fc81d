"""The opset that a job gets when it asks for the fastest model on a runtime."""

import numpy as np
import pytest

from graphmill.engine.passes import graph_pass, register, rule
from tests.support.rewriting import run_spec
from tests.support.sketch import sketch
from tests.support.tuning import ORT, tuned

GELU = "a = Div(x, 1.4142135); b = Erf(a); c = Add(b, 1.0); d = Mul(x, c); y = Mul(d, 0.5)"
CACHED = "float[N,2,S,4] q, float[N,2,S,4] k, float[N,2,S,4] v, float[N,2,P,4] pk, float[N,2,P,4] pv, bool[N,T] b"
DECODER = """
y1 = Concat<axis=2>(pk, k); y2 = Concat<axis=2>(pv, v); t = Transpose<perm=[0,1,3,2]>(y1); s = MatMul(q, t);
u = Unsqueeze(b, [1,2]); m = Where(u, 0.0, -3.4028235e38); a = Add(s, m); w = Softmax(a); y = MatMul(w, y2)
"""
ATTENTION = "s = MatMul(q, t); w = Softmax(s); y = MatMul(w, v)"
HEADS = "float[N,2,S,4] q, float[N,2,4,T] t, float[N,2,T,4] v"


def opset_of(model, spec):
    return tuned(model, spec).model.opset_import[0].version


def test_attention_raises_the_opset_to_23():
    assert opset_of(sketch(HEADS, ATTENTION, 14), ORT) == 23


def test_other_fusions_raise_it_to_20():
    assert opset_of(sketch("float[N,4] x", GELU, 14), ORT) == 20


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"target": {"name": "device"}},
        {"target": {"extends": "onnxruntime", "opset": 19}},
        {"target": {"extends": "onnxruntime", "ir_version": 8}},
        ORT | {"optimize": {"opset": 14}},
        ORT | {"optimize": False},
        ORT | {"optimize": {"skip": ["fuse_gelu"]}},
        ORT | {"partition": {"by": "shape"}},
    ],
)
def test_the_opset_stays(spec):
    assert opset_of(sketch("float[N,4] x", GELU, 14), spec) == 14


def test_the_opset_stays_if_nothing_is_fused():
    assert opset_of(sketch("float[N,4] x", "e = Erf(x); y = Add(e, 3.0)", 14), ORT) == 14


@pytest.mark.parametrize("body", ["t = Tanh(x); y = Mul(t, x)", "p = Mul(x, x); s = Add(p, 1.0); y = Sqrt(s)"])
def test_a_gate_or_a_magnitude_does_not_make_the_rules_run_twice(body):
    runs = set()

    @graph_pass()
    def note_run(graph, rewrite):
        runs.add(rewrite.opset)
        return 0

    with register(note_run):
        tuned(sketch("float[N,4] x", body, 14))
    assert runs == {14}


def test_a_target_without_attention_gets_the_lower_opset():
    model = sketch(f"{HEADS}, float[N,4] x", f"{ATTENTION.replace('y =', 'z =')}; {GELU}", 14)
    assert opset_of(model, {"target": {"extends": "onnxruntime", "exclude_ops": ["Attention"]}}) == 20


@pytest.mark.parametrize(("goal", "is_fused"), [("speed", True), ("size", False)])
def test_compression_for_speed_needs_no_target(goal, is_fused):
    result = run_spec(sketch("float[N,4] x", GELU, 14), {"compress": {"goal": goal}})
    assert ("Gelu" in result.ops) == is_fused


@pytest.mark.parametrize(("past", "new"), [(0, 3), (3, 1), (2, 2)])
def test_a_fused_decoder_is_right_with_padding_and_an_empty_cache(past, new):
    rng = np.random.default_rng(0)
    lengths = {"q": new, "k": new, "v": new, "pk": past, "pv": past}
    feed = {name: rng.standard_normal((3, 2, length, 4), "float32") for name, length in lengths.items()}
    feed["b"] = np.arange(past + new) >= np.array([[0], [2], [9]])  # no padding, some, and nothing else
    model = sketch(CACHED, DECODER, 18, feed=feed)
    assert "fuse_attention" in tuned(model, feeds=[feed]).rules


def test_a_position_bias_that_is_cut_to_the_last_queries_does_not_hide_their_number():
    cut = f"n = Shape<start=2, end=3>(q); f = Neg(n); c = Slice(b, f, [{2**63 - 1}], [0]); m = Tanh(c); "
    layer = "s{0} = MatMul({1}, t); a{0} = Add(s{0}, d); w{0} = Softmax(a{0}); {2} = MatMul(w{0}, v); "
    body = (
        cut + "e = Greater(m, 0.0); d = Where(e, 0.0, -9.0); " + layer.format(1, "q", "h") + layer.format(2, "h", "y")
    )
    assert tuned(sketch(f"{HEADS}, float[S,T] b", body)).ops.count("Attention") == 2


def test_a_faulty_rule_is_found_at_the_raised_opset():
    @rule("Gelu")
    def drop_gelu(node, rewrite):
        return rewrite.op("Relu", node.inputs[0])

    with register(drop_gelu):
        result = run_spec(sketch("float[N,4] x", GELU, 14), ORT)
    assert [faulty.rule for faulty in result.report.verification.rolled_back] == ["drop_gelu"]
    assert result.ops == ["Gelu"]
