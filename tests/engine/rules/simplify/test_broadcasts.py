import numpy as np
import pytest

from tests.support.rewriting import optimized
from tests.support.sketch import is_kept, ops_after, sketch

X = "float[N,4] x, float[1,4] w"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "ops"),
    [
        (X, "s = Shape(x); e = Expand(w, s); y = Sub(e, x)", 18, "Sub"),
        (X, "s = Shape(x); e = ConstantOfShape<value=float[1] {3}>(s); y = Div(e, x)", 18, "Div"),
        (
            X,
            "e = Expand(w, [3,1]); a = Sub(1.0, e); b = Cast<to=9>(a); y = Where(b, -9.0, a)",
            18,
            "Sub Cast Where Expand",
        ),
        (X, "s = Shape(x); e = Expand(true, s); m = Where(e, 0.0, -inf); a = Add(x, m); y = Softmax(a)", 18, "Softmax"),
    ],
)
def test_fires(inputs, body, opset, ops):
    assert ops_after(inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (X, "e = Expand(w, [3,1,1]); y = Sub(e, x)", 18),
        ("float[N,4] x, float[1,4] w", "s = Shape(x); e = Expand([2.0], s); y = Sub(e, w)", 18),
        (X, "z = Expand(w, [3,1]); y = Sin(z)", 18),
    ],
)
def test_keeps(inputs, body, opset):
    assert is_kept(inputs, body, opset)


def test_an_integer_divisor_does_not_become_a_constant_0():
    feed = {"x": np.zeros(0, "int64")}
    model = sketch("int64[N] x", "s = Shape(x); c = ConstantOfShape<value=int64[1] {0}>(s); y = Div(x, c)", feed=feed)
    assert "ConstantOfShape" in optimized(model, feeds=[feed]).ops
