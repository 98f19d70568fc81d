import pytest

from tests.support.sketch import sketch
from tests.support.tuning import ORT, tuned

SIGNAL = "float[N,16,L] x"
CONV = "Conv<pads=[1,1]>({}, W[16,16,3], W[16])"
FIRST = f"a = {CONV.format('x')}"


@pytest.mark.parametrize(
    ("inputs", "body", "ops"),
    [
        (SIGNAL, f"y = {CONV.format('x')}", "Unsqueeze Conv Squeeze"),
        (SIGNAL, "y = Conv<pads=[5,2], strides=[2], dilations=[3], kernel_shape=[3]>(x, W[32,16,3])", None),
        (SIGNAL, 'y = Conv<auto_pad="SAME_LOWER", strides=[2]>(x, W[16,16,4])', None),
        (SIGNAL, "y = Conv<group=16, pads=[1,1]>(x, W[16,1,3])", None),
        ("float[N,1,300] x", "y = Conv<strides=[64]>(x, W[16,1,128])", None),
        (SIGNAL, f"{FIRST}; y = Relu(a)", "Unsqueeze Conv Relu Squeeze"),
        (SIGNAL, f"{FIRST}; y = Exp(a)", "Unsqueeze Conv Squeeze Exp"),
        (SIGNAL, f"{FIRST}; b = Add(a, x); y = Conv(b, W[16,16,1])", "Unsqueeze Conv Add Conv Squeeze"),
        (SIGNAL, f"{FIRST}; b = Max(a, W[16,1]); y = {CONV.format('b')}", "Unsqueeze Conv Max Conv Squeeze"),
        ("float[N,16,5] x", f"{FIRST}; b = Mul(a, W[5]); y = {CONV.format('b')}", "Unsqueeze Conv Mul Conv Squeeze"),
        (SIGNAL, f"{FIRST}; z = Abs(a); y = {CONV.format('z')}", "Unsqueeze Conv Abs Squeeze Conv Squeeze"),
    ],
)
def test_a_chain_of_1d_convs_gets_a_height(inputs, body, ops):
    result = tuned(sketch(inputs, body))
    assert "convolve_in_two_dims" in result.rules
    assert sorted(result.ops) == sorted((ops or "Unsqueeze Conv Squeeze").split())


def test_before_opset_13_the_axes_are_attributes():
    assert tuned(sketch(SIGNAL, f"y = {CONV.format('x')}", 11)).ops == ["Unsqueeze", "Conv", "Squeeze"]


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (SIGNAL, "y = Conv(x, W[16,16,1])"),
        (SIGNAL, "y = Conv<pads=[1,1]>(x, W[64,16,3])"),
        (SIGNAL, "y = Conv<pads=[1,1]>(x, W[1,16,3])"),
        (SIGNAL, "y = Conv<pads=[1,1], group=2>(x, W[16,8,3])"),
        ("float[N,4,L] x", "y = Conv<pads=[2,2]>(x, W[16,4,5])"),
        ("float[N,1,40] x", "y = Conv<strides=[5]>(x, W[16,1,10])"),
        ("float[N,17,L] x", "y = Conv<pads=[1,1]>(x, W[16,17,3])"),
        ("float[N,3,L] x", "y = Conv<pads=[1,1], group=3>(x, W[3,1,3])"),
        (f"{SIGNAL}, float[16,16,3] w", "y = Conv<pads=[1,1]>(x, w)"),
        (f"{SIGNAL}, float[16] b", "y = Conv<pads=[1,1]>(x, W[16,16,3], b)"),
        (SIGNAL, f"q = QuantizeLinear(x, 0.1); d = DequantizeLinear(q, 0.1); y = {CONV.format('d')}"),
        ("float[N,32,L] x", "w = Identity(W[32,32,3]); a = Conv<pads=[1,1]>(x, w); y = Conv<pads=[1,1]>(a, w)"),
    ],
)
def test_convs_that_would_not_gain_stay(inputs, body):
    assert "convolve_in_two_dims" not in tuned(sketch(inputs, body)).rules


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"target": {"name": "device"}},
        {"target": {"extends": "onnxruntime", "max_rank": 3}},
        ORT | {"optimize": False},
    ],
)
def test_other_jobs_keep_1d_convs(spec):
    assert tuned(sketch(SIGNAL, f"y = {CONV.format('x')}"), spec).ops == ["Conv"]


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "ops"),
    [
        ("float[N,30,5,5] x", "y = Conv(x, W[16,30,3,3], W[16])", 9, "Pad Conv"),
        ("float[N,30,H,W] x", "y = Conv<pads=[1,1,1,1]>(x, W[16,30,3,3])", 18, "Pad Conv"),
        ("float[N,31,L] x", "y = Conv<pads=[1,1]>(x, W[16,31,3])", 18, "Pad Unsqueeze Conv Squeeze"),
        ("float[N,30,5,5] x", "y = Conv(x, W[16,30,1,1])", 18, "Conv"),
        ("float[N,18,5,5] x", "y = Conv(x, W[16,18,3,3])", 18, "Conv"),
        ("float[N,30,5,5] x", "y = Conv(x, W[3,30,3,3])", 18, "Conv"),
        ("float[N,60,5,5] x", "y = Conv<group=2>(x, W[16,30,3,3])", 18, "Conv"),
    ],
)
def test_channels_are_padded_where_a_few_are_missing(inputs, body, opset, ops):
    assert tuned(sketch(inputs, body, opset)).ops == ops.split()
