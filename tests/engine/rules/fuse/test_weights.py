import pytest

from tests.support.sketch import is_kept, ops_after

IMAGE, ROWS, TOKENS = "float[N,4,5,5] x", "float[N,4] x", "float[N,T,4] x"
NORM = "BatchNormalization(c, W[{0}], W[{0}], W[{0}], P[{0}])"


@pytest.mark.parametrize(
    ("inputs", "body", "ops"),
    [
        (IMAGE, f"c = Conv(x, W[6,4,3,3]); y = {NORM.format(6)}", "Conv"),
        (IMAGE, "c = Conv<group=2>(x, W[6,2,1,1], W[6]); m = Mul(W[6,1,1], c); y = Sub(W[1,6,1,1], m)", "Conv"),
        (IMAGE, "c = Conv(x, W[6,4,1,1]); d = Div(c, 3.0); y = Add(d, W[5])", "Conv Add"),
        (IMAGE, f"c = ConvTranspose<group=2>(x, W[4,3,2,2], W[6]); y = {NORM.format(6)}", "ConvTranspose"),
        (f"{IMAGE}, float[6,4,1,1] w", "c = Conv(x, w); y = Add(c, W[6,1,1])", "Conv"),
        (ROWS, f"c = Gemm<transB=1, alpha=2.0, beta=0.5>(x, W[3,4], W[1,3]); y = {NORM.format(3)}", "Gemm"),
        (ROWS, f"c = MatMul(x, W[4,3]); y = {NORM.format(3)}", "Gemm"),
        (TOKENS, "c = MatMul(x, W[4,3]); y = Div(c, P[3])", "MatMul"),
        (TOKENS, "c = MatMul(x, W[4,3]); a = Add(c, W[3]); y = Mul(a, 0.5)", "MatMul Add"),
        (IMAGE, f"c = Relu(x); n = {NORM.format(4)}; m = Mul(n, W[4,1,1]); y = Add(m, 1.0)", "Relu BatchNormalization"),
        (IMAGE, "n = InstanceNormalization(x, W[4], W[4]); y = Mul(n, W[4,1,1])", "InstanceNormalization"),
        (TOKENS, "n = LayerNormalization(x, W[4]); m = Mul(n, W[4]); y = Add(m, W[4])", "LayerNormalization"),
    ],
)
def test_folds(inputs, body, ops):
    assert ops_after(inputs, body) == ops


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        (IMAGE, "c = Conv(x, W[5,4,1,1]); y = Mul(c, W[5])"),
        (IMAGE, "c = Conv(x, W[1,4,1,1]); y = Add(c, W[3,1,1])"),
        (IMAGE, "c = Conv(x, W[6,4,1,1]); y = Add(c, W[1,1,1,1,1])"),
        (IMAGE, "z = Conv(x, W[6,4,1,1]); y = Mul(z, 2.0)"),
        (IMAGE, "c = Conv(x, W[6,4,1,1]); y = Div(2.0, c)"),
        (IMAGE, "c = Conv(x, W[6,4,1,1]); y = Div(c, 0.0)"),
        (IMAGE, "c = Conv(x, W[6,4,1,1]); a = Add(c, 12582912.0); y = Sub(a, 12582912.0)"),
        (f"{IMAGE}, float[6,4,1,1] w", "c = Conv(x, w); y = Mul(c, 2.0)"),
        (f"{IMAGE}, float[6] b", "c = Conv(x, W[6,4,1,1], b); y = Mul(c, 2.0)"),
        ("float[3,4] x", "c = Gemm(x, W[4,3], W[3,1]); y = Mul(c, W[3])"),
        ("float[N,3,4] x", f"c = MatMul(x, W[4,3]); y = {NORM.format(3)}"),
        (TOKENS, "c = MatMul(x, W[4]); y = Mul(c, 2.0)"),
        ("float[N,4,4] x", "n = LayerNormalization<axis=1>(x, W[4,4]); y = Mul(n, W[4])"),
    ],
)
def test_keeps(inputs, body):
    assert is_kept(inputs, body)


@pytest.mark.parametrize("factor", ["60000.0", "0.000001"])
def test_half_weights_neither_overflow_nor_fade(factor):
    assert is_kept("float16[N,4] x", f"c = MatMul(x, W[4,8]); y = Mul(c, {factor})", dtype="float16")
