"""Weights stay shared and stay narrow, although the size budget would allow a copy."""

from math import prod

import pytest

from tests.support.rewriting import optimized
from tests.support.sketch import sketch


def elements(model):
    return sum(prod(tensor.dims) for tensor in model.graph.initializer)


@pytest.mark.parametrize(
    ("inputs", "body"),
    [
        ("int64[N] x", "e = Gather(w, x); t = Transpose(w); y = MatMul(e, t)"),
        ("int64[1,N] x", "e = Gather(w, x); t = Transpose(w); y = MatMul(e, t)"),
        ("int64[1,N] x", "e = Gather(w, x); y = Mul(e, 3.0); h = Slice(x, [0], [1], [1]); z = Gather(w, h)"),
        ("float[N,6] x", "m = MatMul(x, w); y = Mul(m, 3.0); s = Sin(x); z = MatMul(s, w)"),
        ("float[N,6] x", "m = Mul(x, 3.0); y = MatMul(m, w); z = MatMul(x, w)"),
        ("float[6,6] x", "t = Transpose(x); a = Mul(t, w); y = Transpose(a); z = Add(x, w)"),
        ("float[6,6] x", "t = Transpose(w); n = Neg(w); y = Add(x, t); z = Mul(x, n)"),
    ],
)
def test_a_shared_weight_is_not_copied(inputs, body):
    original = sketch(inputs, f"w = Identity(W[6,6]); {body}")
    assert elements(optimized(original).model) < 2 * 36


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("p = Mul(w, w); s = ReduceSum(p); d = Div(w, s); y = MatMul(x, d)", ["MatMul"]),
        (
            "a = Slice(w, [0], [3], [1]);b = Slice(w, [3], [6], [1]); y = MatMul(x, a); z = MatMul(x, b)",
            ["MatMul"] * 2,
        ),
    ],
)
def test_a_weight_with_several_readers_is_folded_if_one_copy_remains(body, ops):
    result = optimized(sketch("float[N,6] x", f"w = Identity(W[6,6]); {body}"))
    assert (result.ops, elements(result.model)) == (ops, 36)


@pytest.mark.parametrize("code", [10, 16], ids=["float16", "bfloat16"])
@pytest.mark.parametrize("widen", ["Cast<to=1>(h)", "CastLike(h, x)"])
def test_a_half_precision_weight_is_not_widened(code, widen):
    model = optimized(sketch("float[N,4] x", f"h = Cast<to={code}>(W[4,4]); w = {widen}; y = MatMul(x, w)")).model
    assert [tensor.data_type for tensor in model.graph.initializer] == [code]
