import pytest

from tests.support.rewriting import declines, fires
from tests.support.sketch import is_declined, ops_after_firing, sketch

X, SIGNAL, FILTERED = "float[N,3,8] x", "float[N,3,T] u", "x = Conv(u, W[3,3,1])"
ROOT = "m = ReduceMean(x, {0}); d = Sub(x, m); p = Pow(d, 2.0); v = ReduceMean(p, {0}); e = Add(v, 1e-3); s = Sqrt(e)"
LAST, MIDDLE = ROOT.format("[-1]"), ROOT.format("[1]")
RMS = "p = Mul(x, x); v = ReduceMean(p, [-1]); e = Add(v, 1e-3); r = Pow(e, -0.5); n = Mul(x, r); y = Mul(W[8], n)"
KERAS = "r = Reciprocal(s); f = Mul(r, W[8]); a = Mul(x, f); b = Mul(m, f); c = Sub(W[8], b); y = Add(a, c)"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        (
            "fuse_layer_norm",
            X,
            f"{LAST}; n = Div(d, s); g = Mul(n, W[8]); y = Add(g, W[1,1,8])",
            18,
            "LayerNormalization",
        ),
        ("fuse_layer_norm", X, f"{LAST}; r = Div(1.0, s); y = Mul(d, r)", 18, "LayerNormalization"),
        ("fuse_layer_norm", X, f"{LAST}; {KERAS}", 18, "LayerNormalization"),
        (
            "fuse_layer_norm",
            f"{X}, float[3,8] w",
            ROOT.format("[1,2]") + "; n = Div(d, s); y = Mul(n, w)",
            18,
            "LayerNormalization",
        ),
        ("fuse_rms_norm", X, RMS, 23, "RMSNormalization"),
        (
            "fuse_instance_norm",
            SIGNAL,
            f"{FILTERED}; {LAST}; n = Div(d, s); g = Mul(n, W[3,1]); y = Add(g, W[3,1])",
            18,
            "Conv InstanceNormalization",
        ),
        (
            "fuse_instance_norm",
            f"{SIGNAL}, float[N,3,1] w",
            f"{FILTERED}; {LAST}; n = Div(d, s); y = Mul(n, w)",
            18,
            "Conv InstanceNormalization Mul",
        ),
        ("fuse_mean", "float[N,3,4] x", "s = ReduceSum(x, [1,2]); y = Div(s, 12.0)", 13, "ReduceMean"),
        (
            "fuse_layer_norm",
            f"{X}, float[8] w",
            f"{LAST}; " + KERAS.replace("r, W[8]", "r, w"),
            18,
            "LayerNormalization",
        ),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("fuse_layer_norm fuse_instance_norm", X, f"{MIDDLE}; y = Div(d, s)", 18),
        ("fuse_layer_norm fuse_instance_norm", X, f"{LAST}; y = Div(d, s); z = Sin(s)", 18),
        ("fuse_layer_norm fuse_instance_norm", X, f"{LAST}; y = Div(x, s)", 18),
        ("fuse_layer_norm fuse_instance_norm", X, f"{LAST}; y = Div(s, d)", 18),
        ("fuse_layer_norm fuse_instance_norm", X, LAST.replace("2.0", "4.0") + "; y = Div(d, s)", 18),
        ("fuse_layer_norm fuse_instance_norm", "float[N,T] x", f"{LAST}; y = Div(d, s)", 18),
        ("fuse_layer_norm fuse_instance_norm", "float[N,3,T] x", f"{LAST}; n = Div(d, s); y = Mul(n, W[3,1])", 18),
        ("fuse_rms_norm", X, RMS, 22),
        ("fuse_mean", "float[N,3,4] x", "s = ReduceSum(x, [1]); y = Div(s, 4.0)", 18),
        ("fuse_layer_norm", X, f"{LAST}; " + KERAS.replace("r, W[8]", "r, W[3,1]"), 18),
    ],
)
def test_declines(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)


def test_half_precision_is_not_fused():
    assert is_declined("fuse_layer_norm", "float16[N,3,8] x", f"{LAST}; y = Div(d, s)", 18, "float16")


def test_one_rule_alone_takes_gamma_and_beta():
    model = sketch(X, f"{LAST}; n = Div(d, s); g = Mul(n, W[8]); y = Add(g, W[8])")
    assert fires("fuse_layer_norm", model, options={"only": ["fuse_layer_norm"]}).ops == ["LayerNormalization"]


FLAX = """
m = ReduceMean(x, [-1]); q = Mul(x, x); n = ReduceMean(q, [-1]); p = Mul(m, m); d = Sub(n, p); v = Max(0.0, d);
e = Add(v, 1e-2); r = Sqrt(e); i = Reciprocal(r); f = Mul(i, P[8]); c = Sub(x, m); s = Mul(c, f); y = Add(s, W[8])"""
FLAX_FROM_SUMS = FLAX.replace(
    "m = ReduceMean(x, [-1])", "a = ReduceSum<keepdims=0>(x, [-1]); b = Div(a, 8.0); m = Unsqueeze(b, [-1])"
)
FLAX_WITHOUT_KEPT_DIMS = """m = ReduceMean<keepdims=0>(x, [-1]); q = Mul(x, x); n = ReduceMean<keepdims=0>(q, [-1]);
p = Mul(m, m); d = Sub(n, p); v = Max(0.0, d); vu = Unsqueeze(v, [-1]); mu = Unsqueeze(m, [-1]); e = Add(vu, 1e-2);
r = Sqrt(e); i = Reciprocal(r); f = Mul(i, P[8]); c = Sub(x, mu); s = Mul(c, f); y = Add(s, W[8])"""


@pytest.mark.parametrize("body", [FLAX, FLAX_FROM_SUMS, FLAX_WITHOUT_KEPT_DIMS])
def test_flax_layer_norm(body):
    assert ops_after_firing("fuse_layer_norm", "float[N,3,8] x", body) == "LayerNormalization"


@pytest.mark.parametrize(
    ("old", "new"), [("Max(0.0", "Max(0.5"), ("Sub(n, p)", "Sub(p, n)"), ("(q, [-1])", "(q, [1, 2])")]
)
def test_other_variances_are_not_flax_layer_norm(old, new):
    declines("fuse_layer_norm", sketch("float[N,3,8] x", FLAX.replace(old, new)))
