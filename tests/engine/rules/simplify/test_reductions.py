import pytest

from tests.support.sketch import is_declined, ops_after_firing

X = "float[N,3,4] x"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        (
            "keep_reduced_dims",
            X,
            "s = ReduceSum<keepdims=0>(x, [1]); a = Sin(s); u = Unsqueeze(a, [1]); y = Sub(x, u)",
            18,
            "ReduceSum Sin Sub",
        ),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("keep_reduced_dims", X, "s = ReduceSum<keepdims=0>(x, [1]); y = Unsqueeze(s, [2])", 18),
        ("keep_reduced_dims", X, "z = ReduceSum<keepdims=0>(x, [1]); y = Unsqueeze(z, [1])", 18),
    ],
)
def test_keeps(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)
