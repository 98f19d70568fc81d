import pytest

from tests.support.sketch import is_kept, ops_after

X = "float[N,4] x, float[N,2] w"


@pytest.mark.parametrize(
    ("inputs", "body", "opset", "ops"),
    [
        (X, "a = Concat<axis=1>(x, w); b = Concat<axis=-1>(a, x); y = Concat<axis=1>(w, b)", 18, "Concat"),
        (f"{X}, float[N,0] e", "a = Concat<axis=1>(e, x); y = Sin(a)", 18, "Sin"),
        (X, "a, b = Split<axis=1>(x, [1,3]); y = Concat<axis=1>(w, a, b)", 18, "Concat"),
        (X, "c = Concat<axis=1>(x, w); a, b = Split<axis=1>(c, [4,2]); y = Sin(a); z = Cos(b)", 18, "Sin Cos"),
        (X, "c = Concat<axis=1>(x, w); a = Slice(c, [-2], [9], [1]); y = Sin(a)", 18, "Sin"),
        (X, "a = Unsqueeze(x, [0]); c = Concat<axis=0>(a, a); g = Gather(c, 1); y = Sin(g)", 18, "Sin"),
        (X, "y, b = Split<axis=1>(x, [1,3]); z0, z1 = Split<axis=-1>(b, [2,1])", 18, "Split"),
    ],
)
def test_fires(inputs, body, opset, ops):
    assert ops_after(inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (X, "a = Concat<axis=1>(x, w); y = Concat<axis=0>(a, a)", 18),
        (X, "z = Concat<axis=1>(x, w); y = Concat<axis=1>(z, x)", 18),
        (X, "c = Concat<axis=1>(x, w); y, z = Split<axis=1>(c, [2,4])", 18),
        (X, "c = Concat<axis=1>(x, w); y = Slice(c, [3], [6], [1])", 18),
        ("float[4,4] x", "y, b = Split<axis=1>(x, [1,3]); z0, z1 = Split<axis=0>(b, [2,2])", 18),
    ],
)
def test_keeps(inputs, body, opset):
    assert is_kept(inputs, body, opset)
