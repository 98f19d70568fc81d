import pytest

from tests.support.sketch import is_declined, ops_after_firing

IMAGE, ROWS, TOKENS = "float[N,4,5,5] x", "float[N,4] x", "float[N,T,4] x"
NORM = "BatchNormalization(c, W[{0}], W[{0}], W[{0}], P[{0}])"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "ops"),
    [
        ("fold_affine_into_conv", IMAGE, f"c = Conv(x, W[6,4,3,3]); y = {NORM.format(6)}", "Conv"),
        (
            "fold_affine_into_conv",
            IMAGE,
            "c = Conv<group=2>(x, W[6,2,1,1], W[6]); m = Mul(W[6,1,1], c); y = Sub(W[1,6,1,1], m)",
            "Conv",
        ),
        ("fold_affine_into_conv", IMAGE, "c = Conv(x, W[6,4,1,1]); d = Div(c, 3.0); y = Add(d, W[5])", "Conv Add"),
        (
            "fold_affine_into_conv",
            IMAGE,
            f"c = ConvTranspose<group=2>(x, W[4,3,2,2], W[6]); y = {NORM.format(6)}",
            "ConvTranspose",
        ),
        ("fold_affine_into_conv", f"{IMAGE}, float[6,4,1,1] w", "c = Conv(x, w); y = Add(c, W[6,1,1])", "Conv"),
        (
            "fold_affine_into_matmul",
            ROWS,
            f"c = Gemm<transB=1, alpha=2.0, beta=0.5>(x, W[3,4], W[1,3]); y = {NORM.format(3)}",
            "Gemm",
        ),
        ("fold_affine_into_matmul", ROWS, f"c = MatMul(x, W[4,3]); y = {NORM.format(3)}", "Gemm"),
        ("fold_affine_into_matmul", TOKENS, "c = MatMul(x, W[4,3]); y = Div(c, P[3])", "MatMul"),
        ("fold_affine_into_matmul", TOKENS, "c = MatMul(x, W[4,3]); a = Add(c, W[3]); y = Mul(a, 0.5)", "MatMul Add"),
        (
            "fold_affine_into_norm",
            IMAGE,
            f"c = Relu(x); n = {NORM.format(4)}; m = Mul(n, W[4,1,1]); y = Add(m, 1.0)",
            "Relu BatchNormalization",
        ),
        (
            "fold_affine_into_norm",
            IMAGE,
            "n = InstanceNormalization(x, W[4], W[4]); y = Mul(n, W[4,1,1])",
            "InstanceNormalization",
        ),
        (
            "fold_affine_into_norm",
            TOKENS,
            "n = LayerNormalization(x, W[4]); m = Mul(n, W[4]); y = Add(m, W[4])",
            "LayerNormalization",
        ),
    ],
)
def test_fires(rules, inputs, body, ops):
    assert ops_after_firing(rules, inputs, body) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body"),
    [
        ("fold_affine_into_conv", IMAGE, "c = Conv(x, W[5,4,1,1]); y = Mul(c, W[5])"),
        ("fold_affine_into_conv", IMAGE, "c = Conv(x, W[1,4,1,1]); y = Add(c, W[3,1,1])"),
        ("fold_affine_into_conv", IMAGE, "c = Conv(x, W[6,4,1,1]); y = Add(c, W[1,1,1,1,1])"),
        ("fold_affine_into_conv", IMAGE, "z = Conv(x, W[6,4,1,1]); y = Mul(z, 2.0)"),
        ("fold_affine_into_conv", IMAGE, "c = Conv(x, W[6,4,1,1]); y = Div(2.0, c)"),
        ("fold_affine_into_conv", IMAGE, "c = Conv(x, W[6,4,1,1]); y = Div(c, 0.0)"),
        ("fold_affine_into_conv", IMAGE, "c = Conv(x, W[6,4,1,1]); a = Add(c, 12582912.0); y = Sub(a, 12582912.0)"),
        ("fold_affine_into_conv", f"{IMAGE}, float[6,4,1,1] w", "c = Conv(x, w); y = Mul(c, 2.0)"),
        ("fold_affine_into_conv", f"{IMAGE}, float[6] b", "c = Conv(x, W[6,4,1,1], b); y = Mul(c, 2.0)"),
        ("fold_affine_into_matmul", "float[3,4] x", "c = Gemm(x, W[4,3], W[3,1]); y = Mul(c, W[3])"),
        ("fold_affine_into_matmul", "float[N,3,4] x", f"c = MatMul(x, W[4,3]); y = {NORM.format(3)}"),
        ("fold_affine_into_matmul", TOKENS, "c = MatMul(x, W[4]); y = Mul(c, 2.0)"),
        ("fold_affine_into_norm", "float[N,4,4] x", "n = LayerNormalization<axis=1>(x, W[4,4]); y = Mul(n, W[4])"),
    ],
)
def test_declines(rules, inputs, body):
    assert is_declined(rules, inputs, body)


@pytest.mark.parametrize("factor", ["60000.0", "0.000001"])
def test_half_weights_neither_overflow_nor_underflow(factor):
    assert is_declined(
        "fold_affine_into_matmul", "float16[N,4] x", f"c = MatMul(x, W[4,8]); y = Mul(c, {factor})", dtype="float16"
    )
