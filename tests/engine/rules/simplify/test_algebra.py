import pytest

from tests.support.sketch import is_declined, ops_after_firing

X, FLAGS = "float[N,4] x", "bool[N,4] x"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        (
            "remove_neutral_operand",
            X,
            "a = Mul(1.0, x); b = Add(a, [0.0,0.0,0.0,0.0]); c = Pow(b, 1); d = Max(c, -inf); y = Sin(d)",
            18,
            "Sin",
        ),
        ("remove_neutral_operand remove_repeated_op", FLAGS, "a = And(x, true); b = Or(a, a); y = Not(b)", 18, "Not"),
        ("remove_repeated_op", X, "a = Neg(x); b = Neg(a); c = Floor(b); y = Round(c)", 18, "Floor"),
        ("remove_repeated_op", X, "a = Sigmoid(x); y = Relu(a)", 18, "Sigmoid"),
        ("absorb_negation", X, "a = Sin(x); n = Neg(x); y = Add(n, a)", 18, "Sin Sub"),
        ("absorb_negation", X, "n = Neg(x); y = Div(2.0, n)", 18, "Div"),
        ("divide_by_root", X, "s = Sqrt(x); r = Div(1.0, s); y = Mul(r, x)", 18, "Sqrt Div"),
        (
            "remove_repeated_mask",
            f"{X}, bool[N,1] b",
            "m = Cast<to=1>(b); a = Mul(x, m); y = Mul(m, a)",
            18,
            "Cast Mul",
        ),
        ("invert_comparison", "int64[N,4] x", "l = Less(x, 1); y = Not(l)", 18, "GreaterOrEqual"),
        ("simplify_where", f"{X}, bool[N,1] b", "n = Not(b); y = Where(n, x, 2.0)", 18, "Where"),
        ("simplify_where", X, "w = Where(false, 2.0, x); y = Sin(w)", 18, "Sin"),
        ("merge_clamps", X, "r = Relu(x); y = Min(r, 0.5)", 18, "Clip"),
        ("merge_clamps", X, "r = Max(1.0, x); y = Clip<max=0.5>(r)", 9, "Clip"),
        ("merge_clamps", X, "d = Div(x, 0.0); r = Max(d, 1.0); y = Relu(r)", 18, "Div Clip"),
        ("merge_casts", X, "d = Cast<to=11>(x); f = Cast<to=1>(d); y = Sin(f)", 18, "Sin"),
        ("merge_casts", FLAGS, "i = Cast<to=7>(x); y = Cast<to=1>(i)", 18, "Cast"),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("remove_neutral_operand", X, "r = Mul(x, -0.0); a = Add(r, 0.0); y = Reciprocal(a)", 18),
        ("remove_neutral_operand", "float[N,1] x", "a = Mul(x, [1.0,1.0]); y = Sin(a)", 18),
        ("remove_neutral_operand", X, "a = Mul(x, [1.0,2.0,1.0,1.0]); y = Sin(a)", 18),
        ("absorb_negation", X, "a = Sin(x); n = Neg(x); y = Sub(n, a)", 18),
        ("divide_by_root", X, "r = Reciprocal(x); y = Mul(r, x)", 18),
        ("remove_repeated_mask", f"{X}, int64[N,1] b", "m = Cast<to=1>(b); a = Mul(x, m); y = Mul(m, a)", 18),
        ("simplify_where", X, "w = Where(true, [2.0], x); y = Sin(w)", 18),
        ("merge_clamps", X, "r = Relu(x); y = Min(r, W[4])", 18),
        ("merge_casts", X, "h = Cast<to=10>(x); y = Cast<to=1>(h)", 18),
        ("remove_neutral_operand", "int64[N] x", "p = Pow(x, 1.0); y = Neg(p)", 18),
        ("merge_casts", "int64[N] x", "f = Cast<to=1>(x); y = Cast<to=7>(f)", 18),
        ("merge_casts", "int16[N] x", "f = Cast<to=1>(x); y = Cast<to=2>(f)", 18),
    ],
)
def test_keeps(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)
