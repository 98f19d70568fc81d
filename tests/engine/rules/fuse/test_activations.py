import pytest

from tests.support.rewriting import declines, fires, run_spec
from tests.support.sketch import is_declined, ops_after_firing, sketch

X, GATE = "float[N,8] x", "a = Add(x, 3.0); c = Clip(a, 0.0, 6.0)"
ERF = "d = Div(x, {}); e = Erf(d); a = Add(e, 1.0)"
SOFTMAX = "m = ReduceMax<axes=[1]>(x); d = Sub(x, m); e = Exp(d); s = ReduceSum{}; y = Div(e, s)"
TANH = "k = Mul({}, p); s = Add(x, k); u = Mul(s, 0.7978845608); t = Tanh(u); a = Add(1.0, t)"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        ("fuse_hard_sigmoid", X, f"{GATE}; y = Div(c, 6.0)", 13, "HardSigmoid"),
        (
            "fuse_hard_sigmoid",
            X,
            "m = Mul(x, 0.2); a = Add(m, 0.5); l = Min(a, 1.0); y = Max(l, 0.0)",
            13,
            "HardSigmoid",
        ),
        ("fuse_hard_sigmoid", X, f"{GATE}; m = Mul(x, c); y = Div(m, 6.0)", 13, "HardSigmoid Mul"),
        ("fuse_hard_sigmoid fuse_hard_swish", X, f"{GATE}; m = Mul(x, c); y = Div(m, 6.0)", 14, "HardSwish"),
        ("fuse_hard_sigmoid fuse_hard_swish", X, f"d = Div(x, 6.0); {GATE}; y = Mul(c, d)", 14, "HardSwish"),
        ("fuse_gelu", X, ERF.format(1.4142135) + "; m = Mul(x, a); y = Mul(m, 0.5)", 20, "Gelu"),
        ("fuse_gelu", X, ERF.format(1.4142135) + "; h = Mul(0.5, a); y = Mul(x, h)", 20, "Gelu"),
        ("fuse_gelu", X, "p = Pow(x, 3.0);" + TANH.format(0.044715) + "; h = Mul(x, 0.5); y = Mul(h, a)", 20, "Gelu"),
        (
            "fuse_gelu",
            X,
            "q = Mul(x, x); p = Mul(q, x);" + TANH.format(0.044715) + "; h = Mul(a, 0.5); y = Mul(h, x)",
            20,
            "Gelu",
        ),
        ("fuse_softmax", "float[N,3,4] x", SOFTMAX.format("(e, [-2])"), 13, "Softmax"),
        ("fuse_hard_sigmoid", X, "a = Add(x, 3.0); c = Clip<min=0.0, max=6.0>(a); y = Div(c, 6.0)", 9, "HardSigmoid"),
        (
            "fuse_hard_swish",
            "float[N,8] u",
            f"x = Mul(u, 2.0); {GATE}; m = Mul(x, c); y = Div(m, 6.0)",
            14,
            "Mul HardSwish",
        ),
        (
            "fuse_hard_sigmoid",
            X,
            f"p = MatMul(x, W[8,8]); {GATE}; d = Div(p, 6.0); y = Mul(d, c)",
            14,
            "MatMul HardSigmoid Mul",
        ),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("fuse_hard_sigmoid", X, f"{GATE}; y = Div(c, 5.0)", 14),
        ("fuse_hard_sigmoid", X, "a = Add(x, 3.0); c = Clip(a, 1.0, 6.0); y = Div(c, 6.0)", 14),
        ("fuse_hard_swish", X, "g = HardSigmoid(x); y = Mul(x, g)", 14),
        ("fuse_gelu", X, ERF.format(1.4142135) + "; m = Mul(x, a); y = Mul(m, 0.5)", 19),
        ("fuse_gelu", X, ERF.format(1.41) + "; m = Mul(x, a); y = Mul(m, 0.5)", 20),
        ("fuse_gelu", X, ERF.format(1.4142135) + "; m = Mul(x, a); y = Mul(m, 0.4)", 20),
        ("fuse_gelu", X, ERF.format(1.4142135) + "; m = Mul(x, a); y = Mul(m, P[1,1,1])", 20),
        ("fuse_gelu", f"{X}, float[N,8] w", ERF.format(1.4142135) + "; m = Mul(w, a); y = Mul(m, 0.5)", 20),
        ("fuse_gelu", X, "p = Pow(x, 3.0);" + TANH.format(0.05) + "; h = Mul(x, 0.5); y = Mul(h, a)", 20),
        ("fuse_softmax", "float[N,3,4] x", SOFTMAX.format("(e, [2])"), 13),
        ("fuse_softmax", "float[N,3,4] x", SOFTMAX.format("<axes=[1]>(e)"), 11),
        ("fuse_hard_sigmoid", X, f"{GATE}; y = Div(c, [6.0]); z = Sin(c)", 14),
    ],
)
def test_declines(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)


def test_doubles_keep_the_ops_that_have_kernels():
    assert is_declined("fuse_hard_sigmoid", "double[N,8] x", f"{GATE}; y = Div(c, 6.0)", 14, "float64")


def test_a_constant_that_adds_dims_inside_the_erf_stops_gelu():
    body = "k = Reshape(1.4142135, [1,1,1]); " + ERF.format("k") + "; m = Mul(x, a); y = Mul(m, 0.5)"
    declines("fuse_gelu", sketch(X, body, 20))


@pytest.mark.parametrize("gate", ["g = Sigmoid(x)", "a = Mul(x, 1.702); g = Sigmoid(a)"])
def test_swish(gate):
    assert ops_after_firing("fuse_swish", "float[N,4] x", f"{gate}; y = Mul(x, g)", 24) == "Swish"


@pytest.mark.parametrize(("gated", "opset"), [("x", 23), ("w", 24)])
def test_no_swish(gated, opset):
    assert is_declined("fuse_swish", "float[N,4] x, float[N,4] w", f"g = Sigmoid(x); y = Mul({gated}, g)", opset)


def test_no_swish_for_onnxruntime_which_has_a_kernel_for_its_parts():
    model = sketch("float[N,4] x", "g = Sigmoid(x); y = Mul(x, g)", 24)
    assert run_spec(model, {"verify": False, "target": "onnxruntime"}).ops == ["Sigmoid", "Mul"]


def test_swish_in_half_precision():
    model = sketch("float16[N,4] x", "g = Sigmoid(x); y = Mul(x, g)", 24, "float16")
    assert fires("fuse_swish", model, tolerance=1e-3).ops == ["Swish"]


def test_swish_is_not_made_at_an_opset_where_the_runtime_cannot_load_it():
    declines("fuse_swish", "g (float[N,4] x) => (float[N,4] y) { g = Sigmoid(x)  y = Mul(x, g) }", 25)
