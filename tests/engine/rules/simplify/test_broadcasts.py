import numpy as np
import pytest

from tests.support.rewriting import declines
from tests.support.sketch import is_declined, ops_after_firing, sketch

X = "float[N,4] x, float[1,4] w"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        ("remove_expand_before_broadcast", X, "s = Shape(x); e = Expand(w, s); y = Sub(e, x)", 18, "Sub"),
        (
            "remove_expand_before_broadcast",
            X,
            "s = Shape(x); e = ConstantOfShape<value=float[1] {3}>(s); y = Div(e, x)",
            18,
            "Div",
        ),
        (
            "expand_last",
            X,
            "e = Expand(w, [3,1]); a = Sub(1.0, e); b = Cast<to=9>(a); y = Where(b, -9.0, a)",
            18,
            "Sub Cast Where Expand",
        ),
        (
            "expand_last remove_expand_before_broadcast",
            X,
            "s = Shape(x); e = Expand(true, s); m = Where(e, 0.0, -inf); a = Add(x, m); y = Softmax(a)",
            18,
            "Softmax",
        ),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("remove_expand_before_broadcast expand_last", X, "e = Expand(w, [3,1,1]); y = Sub(e, x)", 18),
        (
            "remove_expand_before_broadcast expand_last",
            "float[N,4] x, float[1,4] w",
            "s = Shape(x); e = Expand([2.0], s); y = Sub(e, w)",
            18,
        ),
        ("expand_last", X, "z = Expand(w, [3,1]); y = Sin(z)", 18),
    ],
)
def test_keeps(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)


def test_an_integer_divisor_does_not_become_a_constant_0():
    feed = {"x": np.zeros(0, "int64")}
    model = sketch("int64[N] x", "s = Shape(x); c = ConstantOfShape<value=int64[1] {0}>(s); y = Div(x, c)", feed=feed)
    assert "ConstantOfShape" in declines("remove_expand_before_broadcast", model, feeds=[feed]).ops


def test_an_integer_division_stays_after_an_expand_that_may_be_empty():
    feed = {"x": np.zeros(0, "int64"), "w": np.ones(1, "int64"), "d": np.zeros(1, "int64")}
    model = sketch("int64[N] x, int64[1] w, int64[1] d", "s = Shape(x); e = Expand(d, s); y = Div(w, e)", feed=feed)
    declines("expand_last", model, feeds=[feed])
