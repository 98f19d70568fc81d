import pytest

from tests.support.sketch import is_kept, ops_after

X, SIGNAL, FILTERED = "float[N,3,8] x", "float[N,3,T] u", "x = Conv(u, W[3,3,1])"
ROOT = "m = ReduceMean(x, {0}); d = Sub(x, m); p = Pow(d, 2.0); v = ReduceMean(p, {0}); e = Add(v, 1e-3); s = Sqrt(e)"
LAST, MIDDLE = ROOT.format("[-1]"), ROOT.format("[1]")
RMS = "p = Mul(x, x); v = ReduceMean(p, [-1]); e = Add(v, 1e-3); r = Pow(e, -0.5); n = Mul(x, r); y = Mul(W[8], n)"
KERAS = "r = Reciprocal(s); f = Mul(r, W[8]); a = Mul(x, f); b = Mul(m, f); c = Sub(W[8], b); y = Add(a, c)"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "ops"),
    [
        (X, f"{LAST}; n = Div(d, s); g = Mul(n, W[8]); y = Add(g, W[1,1,8])", 18, "LayerNormalization"),
        (X, f"{LAST}; r = Div(1.0, s); y = Mul(d, r)", 18, "LayerNormalization"),
        (X, f"{LAST}; {KERAS}", 18, "LayerNormalization"),
        (f"{X}, float[3,8] w", ROOT.format("[1,2]") + "; n = Div(d, s); y = Mul(n, w)", 18, "LayerNormalization"),
        (X, RMS, 23, "RMSNormalization"),
        (
            SIGNAL,
            f"{FILTERED}; {LAST}; n = Div(d, s); g = Mul(n, W[3,1]); y = Add(g, W[3,1])",
            18,
            "Conv InstanceNormalization",
        ),
        (
            f"{SIGNAL}, float[N,3,1] w",
            f"{FILTERED}; {LAST}; n = Div(d, s); y = Mul(n, w)",
            18,
            "Conv InstanceNormalization Mul",
        ),
    ],
)
def test_fires(inputs, body, opset, ops):
    assert ops_after(inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (X, f"{MIDDLE}; y = Div(d, s)", 18),
        (X, f"{LAST}; y = Div(d, s); z = Sin(s)", 18),
        (X, f"{LAST}; y = Div(x, s)", 18),
        (X, f"{LAST}; y = Div(s, d)", 18),
        (X, LAST.replace("2.0", "4.0") + "; y = Div(d, s)", 18),
        ("float[N,T] x", f"{LAST}; y = Div(d, s)", 18),
        ("float[N,3,T] x", f"{LAST}; n = Div(d, s); y = Mul(n, W[3,1])", 18),
        (X, RMS, 22),
    ],
)
def test_keeps(inputs, body, opset):
    assert is_kept(inputs, body, opset)


def test_half_precision_keeps_its_spelling():
    assert is_kept("float16[N,3,8] x", f"{LAST}; y = Div(d, s)", 18, "float16")
