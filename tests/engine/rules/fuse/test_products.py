import pytest

from tests.support.sketch import is_declined, ops_after_firing

FLAT = "f = Reshape(x, [-1,4])"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "ops"),
    [
        ("fuse_matmul_add", "float[N,4] x", "p = MatMul(x, W[4,3]); y = Add(W[3], p)", "Gemm"),
        ("fuse_matmul_add", "float[N,4] x, float[N,3] b", "p = Gemm<beta=3.0>(x, W[4,3]); y = Add(p, b)", "Gemm"),
        (
            "fold_transpose_into_gemm",
            "float[4,N] x, float[3,4] w",
            "a = Transpose(x); b = Transpose(w); y = MatMul(a, b)",
            "Gemm",
        ),
        (
            "fold_transpose_into_gemm",
            "float[N,4] x, float[4,3] w",
            "b = Transpose(w); y = Gemm<transB=1>(x, b, W[3])",
            "Gemm",
        ),
        (
            "remove_reshapes_around_gemm",
            "float[N,5,4] x",
            f"{FLAT}; g = Gemm<transB=1>(f, W[3,4], W[3]); y = Reshape(g, [-1,5,3])",
            "MatMul Add",
        ),
    ],
)
def test_fires(rules, inputs, body, ops):
    assert ops_after_firing(rules, inputs, body) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body"),
    [
        ("fuse_matmul_add", "float[N,T,4] x", "p = MatMul(x, W[4,3]); y = Add(p, W[3])"),
        ("fuse_matmul_add", "float[N,4] x, float[M,3] b", "p = MatMul(x, W[4,1]); y = Add(p, W[3])"),
        ("fuse_matmul_add", "float[N,4] x", "z = MatMul(x, W[4,3]); y = Add(z, W[3])"),
        ("fuse_matmul_add", "int64[N,4] x, int64[4,2] w", "p = MatMul(x, w); y = Add(p, [1,2])"),
        (
            "fuse_matmul_add",
            "float[N,4] x, int8[4,3] w",
            "d = DequantizeLinear(w, 0.5); p = MatMul(x, d); y = Add(p, W[3])",
        ),
        (
            "remove_reshapes_around_gemm",
            "float[N,5,4] x",
            f"{FLAT}; g = Gemm(f, W[4,3], W[3]); y = Reshape(g, [5,-1,3])",
        ),
        (
            "remove_reshapes_around_gemm",
            "float[N,5,4] x",
            f"{FLAT}; g = Gemm<alpha=2.0>(f, W[4,3], W[3]); y = Reshape(g, [-1,5,3])",
        ),
    ],
)
def test_declines(rules, inputs, body):
    assert is_declined(rules, inputs, body)


def test_gemm_needs_a_bias_before_opset_11():
    assert is_declined("fold_transpose_into_gemm", "float[4,N] x", "a = Transpose(x); y = MatMul(a, W[4,3])", opset=9)
