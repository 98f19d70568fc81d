import numpy as np
import pytest

from graphmill.engine.rules.tune import winograd
from tests.support.rewriting import run_spec
from tests.support.sketch import sketch
from tests.support.tuning import ONE_THREAD, ORT, tuned

RULE = "share_conv_products"
WIDE = "float[1,128,16,16] x"
CONV = "y = Conv<pads=[1,1,1,1]>(x, W[128,128,3,3], W[128])"


def images(*sizes):
    rng = np.random.default_rng(0)
    return [{"x": rng.standard_normal((2, 16, *size), "float32")} for size in sizes]


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("plan", "kernel", "pads"),
    [
        ((0, 1), "3,3", "1,1,1,1"),
        ((0, 1), "3,3", "0,0,0,0"),
        ((0, 1), "2,5", "0,4,3,0"),
        ((0,), "3,3", "2,1,0,1"),
        ((1,), "3,4", "1,1,1,2"),
        ((0, 0), "5,1", "0,0,0,0"),
        ((1, 1), "1,7", "0,3,0,3"),
        ((1, 1), "2,11", "1,10,0,0"),
    ],
)
def test_each_plan_gives_the_same_outputs_at_even_and_odd_sizes(monkeypatch, plan, kernel, pads, is_dynamic):
    monkeypatch.setattr(winograd, "_best_plan", lambda conv: plan)
    feeds = images((6, 9), (7, 6), (5, 7), (8, 8)) if is_dynamic else images((6, 9))
    body = f"y = Conv<pads=[{pads}]>(x, W[32,16,{kernel}], W[32])"
    model = sketch("float[N,16,H,W] x" if is_dynamic else "float[N,16,6,9] x", body, feed=feeds[0])
    assert RULE in tuned(model, ONE_THREAD, feeds).rules


@pytest.mark.parametrize("opset", [9, 18])
def test_a_wide_conv_needs_fewer_products_and_no_more_weights(opset):
    model = sketch(WIDE, CONV.replace("y =", "c =") + "; y = Relu(c)", opset)
    result = tuned(model, ONE_THREAD)
    assert result.ops.count("MatMul") == 16
    assert result.model.ByteSize() < 1.05 * model.ByteSize()


def test_a_1d_conv_after_upsampling_is_taken_to_be_long():
    body = "u = Tile(x, [1,1,60]); y = Conv<pads=[3,3]>(u, W[128,128,7])"
    assert RULE in tuned(sketch("float[1,128,L] x", body), ONE_THREAD).rules


def test_one_node_keeps_the_metadata():
    model = sketch(WIDE, CONV)
    model.graph.node[0].doc_string = "a stack trace"
    assert [node.doc_string for node in tuned(model, ONE_THREAD).model.graph.node].count("a stack trace") == 1


@pytest.mark.parametrize(
    ("inputs", "body", "spec"),
    [
        (WIDE, CONV, ORT),
        (WIDE, CONV, {"target": {"extends": "onnxruntime", "threads": 2}}),
        (WIDE, CONV, {"target": {"threads": 1}}),
        (WIDE, CONV.replace("pads=", "strides=[2,2], pads="), ONE_THREAD),
        (WIDE, CONV.replace("pads=", "dilations=[2,2], pads="), ONE_THREAD),
        (WIDE, CONV.replace("pads=[1,1,1,1]", 'auto_pad="SAME_UPPER"'), ONE_THREAD),
        (WIDE, "y = Conv<group=2>(x, W[256,64,3,3])", ONE_THREAD),
        ("float[1,128,2,2] x", CONV, ONE_THREAD),
        ("float[1,16,64,64] x", "y = Conv(x, W[16,16,3,3])", ONE_THREAD),
        ("float[1,128,L] x", "y = Conv<pads=[3,3]>(x, W[128,128,7])", ONE_THREAD),
    ],
)
def test_convs_that_would_not_gain_stay(inputs, body, spec):
    assert RULE not in tuned(sketch(inputs, body), spec).rules


def test_compression_gets_the_plain_conv():
    spec = ONE_THREAD | {"compress": {"goal": "speed", "keep_float": ["*"]}, "verify": False}
    assert RULE not in run_spec(sketch(WIDE, CONV), spec).rules
