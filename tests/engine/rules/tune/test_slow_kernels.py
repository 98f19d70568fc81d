import pytest

from tests.support.sketch import sketch
from tests.support.tuning import tuned


@pytest.mark.parametrize(
    ("inputs", "body", "ops"),
    [
        ("float[N,32,64] x", "y = ReduceMean(x, [1])", "MatMul"),
        ("float[N,32,64] x", "y = ReduceSum<keepdims=0>(x, [1])", "MatMul Squeeze"),
        ("float[1,6,6,64] x", "y = ReduceMean(x, [1,2])", "Reshape MatMul Unsqueeze"),
        ("float[1,32,8,8] x", "y = ReduceMean(x, [1])", "Reshape MatMul Reshape"),
        ("float[N,32,64] x", "y = ReduceMean(x, [2])", "ReduceMean"),
        ("float[N,S,64] x", "y = ReduceMean(x, [1])", "ReduceMean"),
        ("float[N,4,64] x", "y = ReduceMean(x, [1])", "ReduceMean"),
        ("float[32,2,32,64] x", "y = ReduceMean(x, [0,2])", "ReduceMean"),
        ("float[N,32,64] x", "m = ReduceMean(x, [1]); y = Floor(m)", "ReduceMean Floor"),
        ("float[N,4] x", "y = Pow(x, 2.0)", "Mul"),
        ("float[N,4] x", "y = Pow(x, 3.0)", "Pow"),
        ("float[N,4] x", "p = Pow(x, 2.0); y = ReduceMean(p, [1])", "Pow ReduceMean"),
    ],
)
def test_slow_reductions_and_squares_are_replaced(inputs, body, ops):
    assert tuned(sketch(inputs, body)).ops == ops.split()
