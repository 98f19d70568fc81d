import pytest

from tests.support.sketch import is_kept, ops_after

X = "float[N,3,4] x"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "ops"),
    [
        (
            X,
            "s = ReduceSum<keepdims=0>(x, [1]); a = Sin(s); u = Unsqueeze(a, [1]); y = Sub(x, u)",
            18,
            "ReduceSum Sin Sub",
        ),
    ],
)
def test_fires(inputs, body, opset, ops):
    assert ops_after(inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (X, "s = ReduceSum<keepdims=0>(x, [1]); y = Unsqueeze(s, [2])", 18),
        (X, "z = ReduceSum<keepdims=0>(x, [1]); y = Unsqueeze(z, [1])", 18),
    ],
)
def test_keeps(inputs, body, opset):
    assert is_kept(inputs, body, opset)
