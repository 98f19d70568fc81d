import pytest

from tests.support.sketch import is_kept, ops_after

FLAT = "f = Reshape(x, [-1,4])"


@pytest.mark.parametrize(
    ("inputs", "body", "ops"),
    [
        ("float[N,4] x", "p = MatMul(x, W[4,3]); y = Add(W[3], p)", "Gemm"),
        ("float[N,4] x, float[N,3] b", "p = Gemm<beta=3.0>(x, W[4,3]); y = Add(p, b)", "Gemm"),
        ("float[4,N] x, float[3,4] w", "a = Transpose(x); b = Transpose(w); y = MatMul(a, b)", "Gemm"),
        ("float[N,4] x, float[4,3] w", "b = Transpose(w); y = Gemm<transB=1>(x, b, W[3])", "Gemm"),
        ("float[N,5,4] x", f"{FLAT}; g = Gemm<transB=1>(f, W[3,4], W[3]); y = Reshape(g, [-1,5,3])", "MatMul Add"),
    ],
)
def test_fuses(inputs, body, ops):
    assert ops_after(inputs, body) == ops


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("float[N,T,4] x", "p = MatMul(x, W[4,3]); y = Add(p, W[3])"),
        ("float[N,4] x, float[M,3] b", "p = MatMul(x, W[4,1]); y = Add(p, W[3])"),
        ("float[N,4] x", "z = MatMul(x, W[4,3]); y = Add(z, W[3])"),
        ("int64[N,4] x, int64[4,2] w", "p = MatMul(x, w); y = Add(p, [1,2])"),
        ("float[N,4] x, int8[4,3] w", "d = DequantizeLinear(w, 0.5); p = MatMul(x, d); y = Add(p, W[3])"),
        ("float[N,5,4] x", f"{FLAT}; g = Gemm(f, W[4,3], W[3]); y = Reshape(g, [5,-1,3])"),
        ("float[N,5,4] x", f"{FLAT}; g = Gemm<alpha=2.0>(f, W[4,3], W[3]); y = Reshape(g, [-1,5,3])"),
    ],
)
def test_keeps(inputs, body):
    assert is_kept(inputs, body)


def test_gemm_needs_a_bias_before_opset_11():
    assert is_kept("float[4,N] x", "a = Transpose(x); y = MatMul(a, W[4,3])", opset=9)
