import pytest

from tests.support.sketch import is_declined, ops_after_firing

IMAGE, ROWS, TOKENS = "float[N,4,5,5] x", "float[N,4] x", "float[N,T,4] x"
NORM = "m = ReduceMean<axes=[-1]>(x); d = Sub(x, m); p = Pow(d, 2.0); v = ReduceMean<axes=[-1]>(p); e = Add(v, 0.1)"
GELU = "d = Div(x, 1.4142135); e = Erf(d); a = Add(e, 1.0); m = Mul(x, a); h = Mul(m, 0.5)"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        (
            "fold_affine_into_next_layer",
            IMAGE,
            "m = Mul(x, W[4,1,1]); a = Sub(m, W[4,1,1]); y = Conv<group=2>(a, W[6,2,3,3], W[6])",
            18,
            "Conv",
        ),
        (
            "fold_affine_into_next_layer",
            IMAGE,
            "m = Div(x, P[4,1,1]); y = Conv<pads=[1,1,1,1]>(m, W[6,4,3,3])",
            18,
            "Conv",
        ),
        (
            "fold_affine_into_next_layer",
            IMAGE,
            "m = Mul(x, W[4,1,1]); y = ConvTranspose<group=2>(m, W[4,3,2,2])",
            18,
            "ConvTranspose",
        ),
        (
            "fold_affine_into_next_layer",
            ROWS,
            "n = BatchNormalization(x, W[4], W[4], W[4], P[4]); y = Gemm<alpha=2.0, beta=3.0>(n, W[4,3], W[3])",
            18,
            "Gemm",
        ),
        ("fold_affine_into_next_layer", ROWS, "a = Add(x, W[4]); y = Gemm<transB=1>(a, W[3,4])", 18, "Gemm"),
        (
            "fold_affine_into_next_layer",
            TOKENS,
            "a = Sub(x, W[4]); p = MatMul(a, W[4,3]); y = Add(p, W[3])",
            18,
            "MatMul Add",
        ),
        (
            "fold_affine_into_next_norm",
            IMAGE,
            "m = Mul(x, P[4,1,1]); a = Add(m, 1.0); y = BatchNormalization(a, W[4], W[4], W[4], P[4])",
            18,
            "BatchNormalization",
        ),
        (
            "merge_affine_chain",
            ROWS,
            "a = Sub(x, W[4]); b = Div(a, P[4]); c = Mul(b, 2.0); y = Add(c, 1.0)",
            18,
            "Mul Add",
        ),
        ("merge_affine_chain", ROWS, "a = Sub(1.0, x); y = Add(a, 2.0)", 18, "Sub"),
        (
            "fold_scale_upstream",
            TOKENS,
            "p = MatMul(x, W[4,4]); a = Add(p, W[4]); t = Transpose(a); y = Div(t, 3.0)",
            18,
            "MatMul Add Transpose",
        ),
        (
            "fold_scale_upstream",
            f"{TOKENS}, float[N,4,T] k",
            "q = MatMul(x, W[4,4]); s = MatMul(q, k); y = Mul(s, 0.5)",
            18,
            "MatMul MatMul",
        ),
        (
            "merge_matmul_scales",
            f"{TOKENS}, float[N,4,T] k",
            "a = Mul(x, 0.3); b = Div(k, 3.0); y = MatMul(a, b)",
            18,
            "Mul MatMul",
        ),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("fold_affine_into_next_layer", IMAGE, 'a = Add(x, 1.0); y = Conv<auto_pad="SAME_UPPER">(a, W[6,4,3,3])', 18),
        ("fold_affine_into_next_layer", IMAGE, "a = Add(x, 1.0); y = ConvTranspose(a, W[4,3,2,2])", 18),
        ("fold_affine_into_next_layer", IMAGE, "m = Mul(x, W[5]); y = Conv(m, W[6,4,3,3])", 18),
        ("fold_affine_into_next_layer", "float[N,1,5,5] x", "m = Mul(x, W[4,1,1]); y = Conv(m, W[6,4,3,3])", 18),
        ("fold_affine_into_next_layer", "float[4,4] x", "m = Mul(x, W[4]); y = Gemm<transA=1>(m, W[4,3])", 18),
        ("fold_affine_into_next_layer", TOKENS, "a = Add(x, W[4]); y = MatMul(a, W[4,3])", 18),
        ("fold_affine_into_next_layer", TOKENS, f"{GELU}; y = MatMul(h, W[4,3])", 18),
        (
            "fold_affine_into_next_layer",
            TOKENS,
            f"{NORM}; s = Sqrt(e); n = Div(d, s); g = Mul(n, W[4]); y = MatMul(g, W[4,3])",
            13,
        ),
        ("merge_affine_chain", ROWS, "a = Add(x, 1.0); b = Sub(a, 1.0); y = Reciprocal(b)", 18),
        ("merge_affine_chain", ROWS, "m = MatMul(x, W[4,4]); a = Mul(m, 1e30); y = Mul(a, 1e-30)", 18),
        (
            "merge_affine_chain",
            IMAGE,
            's = Shape(x); c = Cast<to=1>(s); a = Mul(c, 0.1); b = Mul(a, 7.0); y = Resize(x, "", b)',
            18,
        ),
        ("merge_affine_chain", ROWS, "a = Mul(x, 1e38); y = Mul(a, 1e-38)", 18),
        ("merge_affine_chain", ROWS, "a = Sub(1.0, x); y = Add(a, 1e-10)", 18),
        ("merge_affine_chain", ROWS, "a = Div(x, 3.0); b = Mul(a, 7.0); y = Floor(b)", 18),
        ("fold_scale_upstream", TOKENS, "z = MatMul(x, W[4,4]); t = Transpose(z); y = Div(t, 3.0)", 18),
    ],
)
def test_declines(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)
