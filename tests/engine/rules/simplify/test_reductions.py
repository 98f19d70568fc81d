import pytest

from tests.support.sketch import is_kept, ops_after

X = "float[N,3,4] x"
SOFTMAX = "m = ReduceMax<axes=[{}]>(x); d = Sub(x, m); e = Exp(d); s = ReduceSum{}; y = Div(e, s)"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "ops"),
    [
        (
            X,
            "s = ReduceSum<keepdims=0>(x, [1]); a = Sin(s); u = Unsqueeze(a, [1]); y = Sub(x, u)",
            18,
            "ReduceSum Sin Sub",
        ),
        (X, "s = ReduceSum(x, [1,2]); y = Div(s, 12.0)", 13, "ReduceMean"),
        (X, SOFTMAX.format(1, "(e, [-2])"), 13, "Softmax"),
    ],
)
def test_fires(inputs, body, opset, ops):
    assert ops_after(inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (X, "s = ReduceSum<keepdims=0>(x, [1]); y = Unsqueeze(s, [2])", 18),
        (X, "z = ReduceSum<keepdims=0>(x, [1]); y = Unsqueeze(z, [1])", 18),
        (X, "s = ReduceSum(x, [1]); y = Div(s, 4.0)", 18),
        (X, SOFTMAX.format(1, "(e, [2])"), 13),
        (X, SOFTMAX.format(1, "<axes=[1]>(e)"), 11),
    ],
)
def test_keeps(inputs, body, opset):
    assert is_kept(inputs, body, opset)
