import pytest

from tests.support.sketch import is_kept, ops_after

X, GATE = "float[N,8] x", "a = Add(x, 3.0); c = Clip(a, 0.0, 6.0)"
ERF = "d = Div(x, {}); e = Erf(d); a = Add(e, 1.0)"
TANH = "k = Mul({}, p); s = Add(x, k); u = Mul(s, 0.7978845608); t = Tanh(u); a = Add(1.0, t)"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "ops"),
    [
        (X, f"{GATE}; y = Div(c, 6.0)", 13, "HardSigmoid"),
        (X, "m = Mul(x, 0.2); a = Add(m, 0.5); l = Min(a, 1.0); y = Max(l, 0.0)", 13, "HardSigmoid"),
        (X, f"{GATE}; m = Mul(x, c); y = Div(m, 6.0)", 13, "HardSigmoid Mul"),
        (X, f"{GATE}; m = Mul(x, c); y = Div(m, 6.0)", 14, "HardSwish"),
        (X, f"d = Div(x, 6.0); {GATE}; y = Mul(c, d)", 14, "HardSwish"),
        (X, ERF.format(1.4142135) + "; m = Mul(x, a); y = Mul(m, 0.5)", 20, "Gelu"),
        (X, ERF.format(1.4142135) + "; h = Mul(0.5, a); y = Mul(x, h)", 20, "Gelu"),
        (X, "p = Pow(x, 3.0);" + TANH.format(0.044715) + "; h = Mul(x, 0.5); y = Mul(h, a)", 20, "Gelu"),
        (X, "q = Mul(x, x); p = Mul(q, x);" + TANH.format(0.044715) + "; h = Mul(a, 0.5); y = Mul(h, x)", 20, "Gelu"),
    ],
)
def test_fires(inputs, body, opset, ops):
    assert ops_after(inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (X, f"{GATE}; y = Div(c, 5.0)", 14),
        (X, "a = Add(x, 3.0); c = Clip(a, 1.0, 6.0); y = Div(c, 6.0)", 14),
        (X, "g = HardSigmoid(x); y = Mul(x, g)", 14),
        (X, ERF.format(1.4142135) + "; m = Mul(x, a); y = Mul(m, 0.5)", 19),
        (X, ERF.format(1.41) + "; m = Mul(x, a); y = Mul(m, 0.5)", 20),
        (X, ERF.format(1.4142135) + "; m = Mul(x, a); y = Mul(m, 0.4)", 20),
        (X, ERF.format(1.4142135) + "; m = Mul(x, a); y = Mul(m, P[1,1,1])", 20),
        (f"{X}, float[N,8] w", ERF.format(1.4142135) + "; m = Mul(w, a); y = Mul(m, 0.5)", 20),
        (X, "p = Pow(x, 3.0);" + TANH.format(0.05) + "; h = Mul(x, 0.5); y = Mul(h, a)", 20),
    ],
)
def test_keeps(inputs, body, opset):
    assert is_kept(inputs, body, opset)


def test_doubles_keep_the_spelling_that_runs():
    assert is_kept("double[N,8] x", f"{GATE}; y = Div(c, 6.0)", 14, "float64")
