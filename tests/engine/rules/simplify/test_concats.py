import pytest

from tests.support.sketch import is_declined, ops_after_firing

X = "float[N,4] x, float[N,2] w"


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        (
            "simplify_concat",
            X,
            "a = Concat<axis=1>(x, w); b = Concat<axis=-1>(a, x); y = Concat<axis=1>(w, b)",
            18,
            "Concat",
        ),
        ("simplify_concat", f"{X}, float[N,0] e", "a = Concat<axis=1>(e, x); y = Sin(a)", 18, "Sin"),
        ("simplify_concat", X, "a, b = Split<axis=1>(x, [1,3]); y = Concat<axis=1>(w, a, b)", 18, "Concat"),
        (
            "bypass_concat",
            X,
            "c = Concat<axis=1>(x, w); a, b = Split<axis=1>(c, [4,2]); y = Sin(a); z = Cos(b)",
            18,
            "Sin Cos",
        ),
        ("bypass_concat", X, "c = Concat<axis=1>(x, w); a = Slice(c, [-2], [9], [1]); y = Sin(a)", 18, "Sin"),
        (
            "bypass_concat",
            X,
            "a = Unsqueeze(x, [0]); c = Concat<axis=0>(a, a); g = Gather(c, 1); y = Sin(g)",
            18,
            "Sin",
        ),
        ("merge_splits", X, "y, b = Split<axis=1>(x, [1,3]); z0, z1 = Split<axis=-1>(b, [2,1])", 18, "Split"),
        ("slice_used_piece", X, "a, y, b = Split<axis=-1>(x, [1,2,1])", 18, "Slice"),
        ("slice_used_piece", X, "a, y = Split<axis=1, num_outputs=2>(x)", 18, "Slice"),
        ("slice_used_piece", X, "y, b = Split<axis=1, split=[3,1]>(x)", 9, "Slice"),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("simplify_concat", X, "a = Concat<axis=1>(x, w); y = Concat<axis=0>(a, a)", 18),
        ("simplify_concat", X, "z = Concat<axis=1>(x, w); y = Concat<axis=1>(z, x)", 18),
        ("bypass_concat", X, "c = Concat<axis=1>(x, w); y, z = Split<axis=1>(c, [2,4])", 18),
        ("bypass_concat", X, "c = Concat<axis=1>(x, w); y = Slice(c, [3], [6], [1])", 18),
        ("merge_splits", "float[4,4] x", "y, b = Split<axis=1>(x, [1,3]); z0, z1 = Split<axis=0>(b, [2,2])", 18),
        ("slice_used_piece", X, "y, b, z = Split<axis=1>(x, [1,2,1])", 18),
        ("slice_used_piece", "float[N,4] x", "a, y = Split<axis=0, num_outputs=2>(x)", 18),
    ],
)
def test_keeps(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)
