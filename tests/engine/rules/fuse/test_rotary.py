import pytest

from tests.support import judge
from tests.support.rewriting import declines, fires, run_spec
from tests.support.sketch import sketch

INPUTS = "float[N,2,S,4] x, float[N,1,S,2] a"
TABLES = "d = Concat<axis=3>(a, a); c = Cos(d); s = Sin(d)"
PAIRED_TABLES = "d = Gather<axis=3>(a, [0,0,1,1]); c = Cos(d); s = Sin(d)"
SWAP = "l = Slice(x, [0], [2], [3]); h = Slice(x, [2], [4], [3]); n = Neg(h); r = Concat<axis=3>(n, l)"
SWAP_NEIGHBOURS = """l = Slice(x, [0], [4], [3], [2]); h = Slice(x, [1], [4], [3], [2]); n = Neg(h);
nu = Unsqueeze(n, [4]); lu = Unsqueeze(l, [4]); j = Concat<axis=4>(nu, lu); r = Reshape(j, [0,0,0,4])"""
MIX = "u = Mul(x, c); v = Mul(r, s); y = Add(u, v)"
ROTARY = f"{TABLES}; {SWAP}; {MIX}"
PARTIAL = (
    "x = Slice(w, [0], [4], [3]); rest = Slice(w, [4], [6], [3]); "
    + ROTARY.replace("y =", "o =")
    + "; y = Concat<axis=3>(o, rest)"
)
OF_HALVES = """l, h = Split<axis=3, num_outputs=2>(x); c = Cos(a); s = Sin(a); lc = Mul(l, c); hs = Mul(h, s);
hc = Mul(h, c); ls = Mul(l, s); u = Sub(lc, hs); v = Add(hc, ls); y = Concat<axis=3>(u, v)"""
FORMS = {
    "halves": (INPUTS, ROTARY),
    "interleaved": (INPUTS, f"{PAIRED_TABLES}; {SWAP_NEIGHBOURS}; {MIX}"),
    "partial": ("float[N,2,S,6] w, float[N,1,S,2] a", PARTIAL),
    "heads after the sequence": ("float[N,S,2,4] x, float[N,S,1,2] a", ROTARY),
    "one table for the batch": ("float[N,2,S,4] x, float[1,1,S,2] a", ROTARY),
    "constant tables": (INPUTS, f"c = Cos([1.0,2.0,1.0,2.0]); s = Sin([1.0,2.0,1.0,2.0]); {SWAP}; {MIX}"),
    "tables of half the size": (INPUTS, OF_HALVES),
}
RULES = "fuse_rotary_embedding fuse_rotary_embedding_of_halves"


@pytest.mark.parametrize("form", FORMS)
def test_fires(form):
    rule = "fuse_rotary_embedding_of_halves" if form == "tables of half the size" else "fuse_rotary_embedding"
    result = fires(rule, sketch(*FORMS[form], 23))
    assert "RotaryEmbedding" in result.ops
    assert not {"Mul", "Neg", "Split"} & set(result.ops)


@pytest.mark.parametrize(
    ("inputs", "body", "opset"),
    [
        (INPUTS, ROTARY, 22),
        (f"{INPUTS}, float[N,1,S,2] b", ROTARY.replace("(a, a)", "(a, b)"), 23),
        ("float[N,2,S,4] x, float[N,1,S,4] c, float[N,1,S,4] s", f"{SWAP}; {MIX}", 23),
        (INPUTS, f"c = Cos([1.0,2.0,1.0,2.0]); s = Sin([1.0,2.0,1.0,3.0]); {SWAP}; {MIX}", 23),
        (INPUTS, f"{PAIRED_TABLES}; {SWAP}; {MIX}", 23),
        (INPUTS, f"{TABLES}; {SWAP_NEIGHBOURS}; {MIX}", 23),
        (INPUTS, ROTARY.replace("Neg(h)", "Neg(l)").replace("(n, l)", "(n, h)"), 23),
        (f"{INPUTS}, float[N,2,S,4] w", ROTARY.replace("Mul(x, c)", "Mul(w, c)"), 23),
        ("float[N,2,3,4] x, float[N,2,3,2] a", ROTARY, 23),
        ("float[1,2,S,4] x, float[3,1,S,2] a", ROTARY, 23),
        (INPUTS, OF_HALVES.replace("l, h =", "h, l ="), 23),
        ("float[N,2,S,4] x, float[N,1,S,1] a", OF_HALVES, 23),
    ],
)
def test_declines(inputs, body, opset):
    declines(RULES, sketch(inputs, body, opset))


def test_rotation_moves_before_the_head_split_unless_that_is_shared():
    inputs = "float[N,S,8] f, float[N,S,2] c"
    body = "p = Reshape(f, [0,0,2,4]); x = Transpose<perm=[0,2,1,3]>(p); y = RotaryEmbedding(x, c, c)"
    assert fires("rotate_before_head_split", sketch(inputs, body, 23)).ops == [
        "RotaryEmbedding",
        "Reshape",
        "Transpose",
    ]
    declines("rotate_before_head_split", sketch(inputs, f"{body}; z = Relu(x)", 23))


@pytest.mark.parametrize("form", FORMS)
def test_onnxruntime_gets_its_own_op_below_opset_23(form):
    assert rotary_domains(FORMS[form], 18, "onnxruntime") == ["com.microsoft"]


@pytest.mark.parametrize(("opset", "target", "domains"), [(23, "onnxruntime", [""]), (18, "tensorrt", [])])
def test_the_contrib_op_is_made_nowhere_else(opset, target, domains):
    assert rotary_domains(FORMS["halves"], opset, target) == domains


def test_a_target_without_the_op_keeps_the_parts():
    assert rotary_domains(FORMS["halves"], 23, {"name": "plain", "exclude_ops": ["RotaryEmbedding"]}) == []


def rotary_domains(form, opset, target):
    model = sketch(*form, opset)
    result = run_spec(model, {"verify": False, "target": target})
    assert result.report.target.fits
    assert judge.fault(model, result.model, judge.generated_feeds(model), 1e-5) is None
    return [node.domain for node in result.model.graph.node if node.op_type == "RotaryEmbedding"]
