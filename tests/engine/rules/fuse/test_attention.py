import numpy as np
import pytest

from tests.support.rewriting import declines, fires
from tests.support.sketch import is_declined, ops_after_firing, sketch

HEADS = "float[N,2,S,4] q, float[N,2,T,4] k, float[N,2,T,3] v"
SCORES = "t = Transpose<perm=[0,1,3,2]>(k); p = MatMul(q, t); s = Div(p, 2.0)"
MIX = "w = Softmax(a); y = MatMul(w, v)"
GUARDED = "w = Softmax(a); n = IsNaN(w); g = Where(n, 0.0, w); y = MatMul(g, v)"
MASKED = SCORES + "; m = Where(b, 0.0, {}); a = Add(s, m)"
GROUPED = """
a = Reshape(x, [0,0,4,2]); q = Transpose<perm=[0,2,1,3]>(a);
b = Reshape(c, [0,0,2,2]); h = Transpose<perm=[0,2,1,3]>(b);
u = Unsqueeze(h, [2]); e = Expand(u, [1,1,2,1,1]); k = Reshape(e, [0,4,-1,2]); t = Transpose<perm=[0,1,3,2]>(k);
s = MatMul(q, t); w = Softmax(s); o = MatMul(w, k); j = Transpose<perm=[0,2,1,3]>(o); y = Reshape(j, [0,0,8])
"""


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset", "ops"),
    [
        ("fuse_attention", HEADS, f"{SCORES}; w = Softmax(s); y = MatMul(w, v)", 23, "Attention"),
        (
            "fuse_attention",
            "float[N,S,4] q, float[N,4,T] t, float[N,T,3] v",
            f"a = MatMul(q, t); {MIX}",
            23,
            "Transpose Attention",
        ),
        (
            "fuse_attention fuse_attention_groups fuse_attention_heads",
            "float[N,S,8] x, float[N,T,4] c",
            GROUPED,
            23,
            "Attention",
        ),
        (
            "fuse_attention",
            f"{HEADS}, bool[S,T] b",
            MASKED.format("-3.4028235e38") + f"; {MIX}",
            23,
            "Where Max Attention",
        ),
        ("fuse_attention", f"{HEADS}, bool[S,T] b", MASKED.format("-inf") + f"; {GUARDED}", 23, "Where Attention"),
        (
            "fuse_attention",
            f"{HEADS}, bool[N,1,1,T] b",
            MASKED.format(-100.0) + f"; {MIX}",
            23,
            "Where Shape Shape Concat Expand Attention",
        ),
    ],
)
def test_fires(rules, inputs, body, opset, ops):
    assert ops_after_firing(rules, inputs, body, opset) == ops


@pytest.mark.parametrize(
    ("rules", "inputs", "body", "opset"),
    [
        ("fuse_attention", HEADS, f"{SCORES}; w = Softmax(s); y = MatMul(w, v)", 22),
        ("fuse_attention", HEADS, f"{SCORES}; w = Softmax<axis=2>(s); y = MatMul(w, v)", 23),
        ("fuse_attention", HEADS, f"{SCORES}; z = Softmax(s); y = MatMul(z, v)", 23),
        ("fuse_attention", HEADS.replace("N,2,T,3", "1,2,T,3"), f"{SCORES}; w = Softmax(s); y = MatMul(w, v)", 23),
        ("fuse_attention", f"{HEADS}, bool[N,2,S,T] b", MASKED.format("-inf") + f"; {MIX}", 23),
        ("fuse_attention", f"{HEADS}, bool[S,T] b", f"{SCORES}; a = Where(b, -10000.0, s); {MIX}", 23),
        ("fuse_attention", f"{HEADS.replace('T,4] k', '1,4] k')}, bool[S,T] b", MASKED.format(-9.0) + f"; {MIX}", 23),
        ("fuse_attention", f"{HEADS}, float[N,2,S,T] m", f"{SCORES}; a = Add(s, m); {MIX}", 23),
    ],
)
def test_declines(rules, inputs, body, opset):
    assert is_declined(rules, inputs, body, opset)


CACHE_INPUTS = "float[N,S,8] x, float[N,S,4] c, float[N,2,P,2] pk, float[N,2,P,2] pv"
CACHED = """
a = Reshape(x, [0,0,4,2]); q = Transpose<perm=[0,2,1,3]>(a);
b = Reshape(c, [0,0,2,2]); h = Transpose<perm=[0,2,1,3]>(b);
y0 = Concat<axis=2>(pk, h); y1 = Concat<axis=2>(pv, h);
o = Attention(q, y0, y1); j = Transpose<perm=[0,2,1,3]>(o); y = Reshape(j, [0,0,8])
"""


@pytest.mark.parametrize("past", [0, 3])
def test_attention_takes_over_its_cache(past):
    model, rng = sketch(CACHE_INPUTS, CACHED, 23), np.random.default_rng(0)
    shapes = {"x": (2, 2, 8), "c": (2, 2, 4), "pk": (2, 2, past, 2), "pv": (2, 2, past, 2)}
    feed = {name: rng.normal(size=shape).astype("float32") for name, shape in shapes.items()}
    assert fires("fuse_attention_cache fuse_attention_heads", model, feeds=[feed]).ops == ["Attention"]


@pytest.mark.parametrize(
    "body",
    [
        CACHED.replace("Attention(", "Attention<is_causal=1>("),
        CACHED.replace("(q, y0, y1)", "(q, y0, y0)"),
        CACHED.replace("(pv, h)", "(h, pv)"),
        CACHED + "; z = Relu(y0)",
    ],
)
def test_the_cache_stays_outside(body):
    declines("fuse_attention_cache", sketch(CACHE_INPUTS, body, 23))


@pytest.mark.parametrize(("target", "ops"), [("[0,0,8]", "Attention"), ("[-1,8]", "Attention Reshape")])
def test_one_key_head_and_other_joins(target, ops):
    body = f"""a = Reshape(x, [0,0,4,2]); q = Transpose<perm=[0,2,1,3]>(a); k = Unsqueeze(c, [1]);
    o = Attention(q, k, k); j = Transpose<perm=[0,2,1,3]>(o); y = Reshape(j, {target})"""
    assert ops_after_firing("fuse_attention_heads", "float[N,S,8] x, float[N,T,2] c", body, 23) == ops


def test_a_join_that_copies_the_head_count_stays():
    declines("fuse_attention_heads", sketch(CACHE_INPUTS, CACHED.replace("[0,0,8]", "[0,-1,0]"), 23))


@pytest.mark.parametrize("fill", ["-inf", "-3.4028235e38"])
@pytest.mark.parametrize(
    "masking",
    [
        "a = Where(b, s, {0})",
        "h = Not(b); z = Identity(h); a = Where(h, {0}, s)",
        "m = Where(b, 0.0, {0}); a = Add(s, m)",
        "f = Where(c, s, {0}); m = Where(b, 0.0, {0}); a = Add(f, m)",
    ],
)
def test_padded_and_wholly_masked_rows_keep_their_values(masking, fill):
    rng = np.random.default_rng(0)
    feed = {name: rng.standard_normal((3, 2, 9, size), "float32") for name, size in (("q", 4), ("k", 4), ("v", 3))}
    feed |= {"b": np.arange(9) >= np.reshape([0, 4, 9], (3, 1, 1, 1)), "c": np.tri(9, dtype=bool)}
    inputs = f"{HEADS}, bool[N,1,1,T] b, bool[S,T] c"
    fires("fuse_attention", sketch(inputs, f"{SCORES}; {masking.format(fill)}; {MIX}", 23), feeds=[feed])
