import pytest

from tests.support.sketch import is_kept, ops_after

X, FLAGS = "float[N,4] x", "bool[N,4] x"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "ops"),
    [
        (X, "a = Mul(1.0, x); b = Add(a, [0.0,0.0,0.0,0.0]); c = Pow(b, 1); d = Max(c, -inf); y = Sin(d)", 18, "Sin"),
        (FLAGS, "a = And(x, true); b = Or(a, a); y = Not(b)", 18, "Not"),
        (X, "a = Neg(x); b = Neg(a); c = Floor(b); y = Round(c)", 18, "Floor"),
        (X, "a = Sigmoid(x); y = Relu(a)", 18, "Sigmoid"),
        (X, "a = Sin(x); n = Neg(x); y = Add(n, a)", 18, "Sin Sub"),
        (X, "n = Neg(x); y = Div(2.0, n)", 18, "Div"),
        (X, "s = Sqrt(x); r = Div(1.0, s); y = Mul(r, x)", 18, "Sqrt Div"),
        (f"{X}, bool[N,1] b", "m = Cast<to=1>(b); a = Mul(x, m); y = Mul(m, a)", 18, "Cast Mul"),
        ("int64[N,4] x", "l = Less(x, 1); y = Not(l)", 18, "GreaterOrEqual"),
        (f"{X}, bool[N,1] b", "n = Not(b); y = Where(n, x, 2.0)", 18, "Where"),
        (X, "w = Where(false, 2.0, x); y = Sin(w)", 18, "Sin"),
        (X, "r = Relu(x); y = Min(r, 0.5)", 18, "Clip"),
        (X, "r = Max(1.0, x); y = Clip<max=0.5>(r)", 9, "Clip"),
        (X, "d = Div(x, 0.0); r = Max(d, 1.0); y = Relu(r)", 18, "Div Clip"),
        (X, "d = Cast<to=11>(x); f = Cast<to=1>(d); y = Sin(f)", 18, "Sin"),
        (FLAGS, "i = Cast<to=7>(x); y = Cast<to=1>(i)", 18, "Cast"),
    ],
)
def test_fires(inputs, body, opset, ops):
    assert ops_after(inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (X, "r = Mul(x, -0.0); a = Add(r, 0.0); y = Reciprocal(a)", 18),
        ("float[N,1] x", "a = Mul(x, [1.0,1.0]); y = Sin(a)", 18),
        (X, "a = Mul(x, [1.0,2.0,1.0,1.0]); y = Sin(a)", 18),
        (X, "a = Sin(x); n = Neg(x); y = Sub(n, a)", 18),
        (X, "r = Reciprocal(x); y = Mul(r, x)", 18),
        (f"{X}, int64[N,1] b", "m = Cast<to=1>(b); a = Mul(x, m); y = Mul(m, a)", 18),
        (X, "w = Where(true, [2.0], x); y = Sin(w)", 18),
        (X, "r = Relu(x); y = Min(r, W[4])", 18),
        (X, "h = Cast<to=10>(x); y = Cast<to=1>(h)", 18),
        ("int64[N] x", "p = Pow(x, 1.0); y = Neg(p)", 18),
        ("int64[N] x", "f = Cast<to=1>(x); y = Cast<to=7>(f)", 18),
        ("int16[N] x", "f = Cast<to=1>(x); y = Cast<to=2>(f)", 18),
    ],
)
def test_keeps(inputs, body, opset):
    assert is_kept(inputs, body, opset)
