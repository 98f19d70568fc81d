import pytest

from tests.support.sketch import is_declined, ops_after_firing

X, THERE, BACK = "float[N,2,3,4] x", "t = Transpose<perm=[0,2,3,1]>(x)", "y = Transpose<perm=[0,3,1,2]>(r)"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        ("merge_transposes", X, f"{THERE}; y = Transpose(t)", 18, "Transpose"),
        (
            "cancel_transposes",
            X,
            f"{THERE}; a = Mul(t, W[2]); s = Sigmoid(a); r = Add(s, t); {BACK}",
            18,
            "Mul Sigmoid Add",
        ),
        (
            "cancel_transposes",
            X,
            f"{THERE}; p = Pad(t, [0,1,0,0,0,0,2,0]); s = Slice(p, [1], [3], [1]); r = Concat<axis=-1>(s, s); {BACK}",
            18,
            "Pad Slice Concat",
        ),
        (
            "cancel_transposes",
            X,
            f"{THERE}; p = Pad<pads=[0,1,0,0,0,0,2,0]>(t); r = Slice<starts=[0,1], ends=[9,3]>(p); {BACK}",
            9,
            "Pad Slice",
        ),
        ("cancel_transposes", X, f"{THERE}; m = ReduceMean(t, [1,2]); r = Mul(t, m); {BACK}", 18, "ReduceMean Mul"),
        ("reduce_before_transpose", X, f"{THERE}; y = ReduceMax<keepdims=0>(t, [1,2])", 18, "ReduceMax"),
        ("cancel_transposes", X, f"{THERE}; r = Softmax<axis=2>(t); {BACK}", 18, "Softmax"),
        (
            "cancel_transposes",
            f"{X}, float[N,2,3,4] w",
            f"{THERE}; u = Transpose<perm=[0,2,3,1]>(w); y = Sub(t, u)",
            18,
            "Sub Transpose",
        ),
        (
            "merge_reshapes_around_transpose",
            X,
            "a = Reshape(x, [-1,3,4]); t = Transpose<perm=[0,2,1]>(a); y = Reshape(t, [-1,2,4,3])",
            18,
            "Transpose",
        ),
        (
            "merge_reshapes_around_transpose",
            "float[2,12] x",
            "a = Reshape(x, [6,4]); t = Transpose(a); y = Reshape(t, [4,2,3])",
            18,
            "Reshape Transpose",
        ),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("cancel_transposes", X, f"{THERE}; r = Softmax<axis=3>(t); {BACK}", 18),
        ("cancel_transposes", X, f"{THERE}; r = Softmax<axis=2>(t); {BACK}", 11),
        ("cancel_transposes", X, f"{THERE}; r = ReduceMean(t, [3]); {BACK}", 18),
        ("cancel_transposes", f"{X}, float[N,3,4,2] w", f"{THERE}; z = Add(t, w); r = Sin(z); {BACK}", 18),
        (
            "merge_reshapes_around_transpose",
            "float[2,12] x",
            "a = Reshape(x, [6,4]); t = Transpose(a); y = Reshape(t, [3,8])",
            18,
        ),
    ],
)
def test_keeps(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)
