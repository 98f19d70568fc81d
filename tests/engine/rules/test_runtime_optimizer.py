"""ONNX Runtime's own optimizer must do at least as well on a result as on its original, and stay right."""

from pathlib import Path

import numpy as np
import pytest

from tests.support import judge
from tests.support.rewriting import declines, fires, optimized, run_spec
from tests.support.runtime_optimizer import optimized_by_runtime
from tests.support.sketch import sketch

FAULTS = Path(__file__).parents[2] / "faults"


def fault(name):
    return judge.load(FAULTS / f"{name}.onnxtxt")


def unchecked(model, **spec):
    """Optimizes a model that ONNX's checker rejects, as it does a LayerNormalization before opset 17."""
    return run_spec(model, {"verify": False} | spec)


def runtime_ops(model):
    return sorted(node.op_type for node in optimized_by_runtime(model.SerializeToString())[1].graph.node)


def assert_no_worse(original, result):
    assert len(runtime_ops(result)) <= len(runtime_ops(original))
    session, _ = optimized_by_runtime(result.SerializeToString())
    feed = judge.generated_feeds(original)[0]
    assert judge.differs(judge.session(original).run(None, feed), session.run(None, feed), 1e-4) is None


@pytest.mark.parametrize(
    ("name", "ops"),
    [
        ("transposed_product_plus_bias", ["Gemm", "Cast"]),
        ("flatten_two_dynamic_dims", ["Reshape"]),
        ("dead_random_kept", []),
    ],
)
def test_the_rules_do_what_the_runtime_would(name, ops):
    result = optimized(original := fault(name))
    assert result.ops == ops
    assert_no_worse(original, result.model)


@pytest.mark.parametrize("name", ["bert_attention_runtime_fusion", "uncovers_rms_vector"])
def test_the_rules_leave_a_pattern_as_the_runtime_needs_it(name):
    assert_no_worse(original := fault(name), unchecked(original).model)


def norm(axes="[-1]", power="2.0", guard="Add(v, 0.01)", scale="W[4]"):
    return (
        f"p = Pow(x, {power}); v = ReduceMean<axes={axes}>(p); e = {guard}; r = Sqrt(e); i = Reciprocal(r); "
        f"n = Mul(x, i); y = Mul({scale}, n)"
    )


@pytest.mark.parametrize(
    ("inputs", "body", "dtype"),
    [
        ("float[4] x", norm(scale="2.0"), "float32"),
        ("float[3,4] x", norm(axes="[0,1]"), "float32"),
        ("double[N,4] x", norm(), "float64"),
        ("float[N,4] x", norm(scale="W[1]"), "float32"),
        ("float[N,4] x", norm(power="4.0"), "float32"),
        ("float[N,4] x", norm(guard="Add(0.01, v)"), "float32"),
        ("float[N,4,4] x", norm(axes="[1]"), "float32"),
    ],
)
def test_no_unusual_norm_is_completed_for_the_runtime(inputs, body, dtype):
    assert_no_worse(original := sketch(inputs, body, 13, dtype), declines("divide_by_root", original).model)


def test_a_usual_norm_is_completed_for_the_runtime():
    result = fires("divide_by_root", sketch("float[N,4] x", norm(), 13))
    assert runtime_ops(result.model) == ["SimplifiedLayerNormalization"]


def test_a_sum_does_not_become_the_mean_of_an_unusual_norm():
    body = "p = Pow(x, 2.0); s = ReduceSum(p, [-1]); v = Div(s, 4.0); e = Add(v, 0.01); r = Sqrt(e); n = Div(x, r); "
    declines("fuse_mean", sketch("float[4] x", body + "y = Mul(W[4], n)", 13))
    fires("fuse_mean", sketch("float[N,4] x", body + "y = Mul(W[4], n)", 13))


@pytest.mark.parametrize(
    "body",
    [
        "m = MatMul(x, t); y = Div(m, 2.0)",
        "s = Mul(x, 0.3); y = MatMul(s, t)",
        "m = MatMul(x, t); a = Add(m, 1.5); y = Mul(a, 0.3)",
    ],
)
def test_a_gemm_takes_the_factors_that_the_runtime_gives_a_matmul(body):
    original = sketch("float[N,4] x, float[M,4] w", f"t = Transpose(w); {body}")
    assert fires("fold_scale_into_gemm", original).ops == ["Gemm"]


def test_transposes_that_the_runtime_would_cancel_do_not_become_reshapes():
    body = "t = Transpose<perm=[1,0]>(r); m = Min(t, 0.5); y = Transpose<perm=[1,0]>(m)"
    original = sketch("float[2,3] x", f"r = Reshape(x, [1,-1]); z = Softmax(r); {body}")
    result = optimized(original)
    assert sorted(result.ops) == ["Min", "Reshape", "Softmax"]
    assert_no_worse(original, result.model)


def test_a_gemm_leaves_the_last_factor_of_a_gelu():
    body = "d = Div(x, 1.4142135); e = Erf(d); f = Add(e, 1.0); g = Mul(x, f); h = Mul(g, 0.5); y = Gemm(h, w)"
    result = declines("fold_scale_into_gemm", sketch("float[N,4] x, float[4,4] w", body))
    assert runtime_ops(result.model) == ["Gelu", "Gemm"]


def test_a_factor_in_double_precision_is_not_rounded_to_an_attribute():
    body = "g = Gemm<transB=1>(x, x); y = Mul(g, 0.3)"
    declines("fold_scale_into_gemm", sketch("double[N,4] x", body, dtype="float64"))


def sizes(name, source, *tail, axes=(0, 1)):
    """Returns the nodes with which PyTorch exported `source.size()[:2] + tail`."""
    nodes = [
        f"{name}s{i} = Shape({source}); {name}g{i} = Gather<axis=0>({name}s{i}, {i}); "
        f"{name}u{i} = Unsqueeze<axes=[0]>({name}g{i}); "
        for i in axes
    ]
    parts = [*(f"{name}u{i}" for i in axes), *(f"[{size}]" for size in tail)]
    return "".join(nodes) + f"{name} = Concat<axis=0>({', '.join(parts)}); "


def heads(name, source, perm, target=None):
    computed = "" if target else sizes(f"{name}t", source, 2, 2)
    return f"{computed}{name}r = Reshape({source}, {target or name + 't'}); {name} = Transpose<perm={perm}>({name}r); "


def linear(name, source):
    return f"{name}m = MatMul({source}, W[4,4]); {name} = Add({name}m, W[4]); "


def flat_linear(name, source, width):
    return (
        f"{name}s = Shape({source}); {name}l = Slice({name}s, [-1], [{2**63 - 1}], [0]); "
        f"{name}q = Squeeze<axes=[0]>({name}l); {name}u = Unsqueeze<axes=[0]>({name}q); "
        f"{name}c = Concat<axis=0>([-1], {name}u); {name}f = Reshape({source}, {name}c); "
        f"{name}g = Gemm({name}f, W[4,{width}], W[{width}]); {sizes(name + 't', source, width)}"
        f"{name} = Reshape({name}g, {name}t); "
    )


def test_dynamic_dims_in_the_middle_are_flattened_by_a_constant():
    body = sizes("b", "x", axes=(0, 1, 2)).split("b = ")[0] + "n = Mul(bu1, bu2); t = Concat<axis=0>(bu0, n, [3]); "
    assert fires("fold_reshape_target", sketch("float[B,H,W,3] x", body + "y = Reshape(x, t)", 11)).ops == ["Reshape"]


PERMS = {"q": "[0,2,1,3]", "k": "[0,2,3,1]", "v": "[0,2,1,3]"}
EMBEDDING = (
    "is = Shape(ids); il = Gather<axis=0>(is, 1); ir = Range(0, il, 1); iu = Unsqueeze<axes=[0]>(ir); "
    "is2 = Shape(ids); ie = Expand(iu, is2); ep = Gather(W[9,4], ie); ew = Gather(W[9,4], ids); e = Add(ew, ep); "
)
NORM = "n = LayerNormalization<axis=-1>(e, W[4], W[4]); "
MASK = (
    "m1 = Unsqueeze<axes=[1]>(mask); m2 = Unsqueeze<axes=[2]>(m1); m3 = Cast<to=1>(m2); m4 = Sub(1.0, m3); "
    "m = Mul(m4, -10000.0); "
)
CONTEXT = "p = Softmax<axis=3>(s); c1 = MatMul(p, v); c2 = Transpose<perm=[0,2,1,3]>(c1); "
ENCODED = linear("o", "c") + "a = Add(o, n); y = LayerNormalization<axis=-1>(a, W[4], W[4])"
BERT = (
    "".join(linear(f"{x}in", "n") + heads(x, f"{x}in", perm) for x, perm in PERMS.items())
    + f"{MASK} s1 = MatMul(q, k); s2 = Div(s1, 1.4142135); s = Add(s2, m); {CONTEXT}"
    + f"{sizes('ct', 'c2', 4)} c = Reshape(c2, ct); {ENCODED}"
)
DISTILBERT = (
    "".join(linear(f"{x}in", "n") + heads(x, f"{x}in", perm, "[0,-1,2,2]") for x, perm in PERMS.items())
    + f"qd = Div(q, 1.4142135); s1 = MatMul(qd, k); {sizes('b', 'n').split('b = ')[0]}"
    + "mt = Concat<axis=0>(bu0, [1], [1], bu1); mf = Cast<to=1>(mask); m1 = Equal(mf, 0.0); m2 = Reshape(m1, mt); "
    + f"ms = Shape(s1); m = Expand(m2, ms); s = Where(m, -inf, s1); {CONTEXT}"
    + f"ct = Concat<axis=0>(bu0, [-1], [4]); c = Reshape(c2, ct); {ENCODED}"
)
GPT2 = (
    flat_linear("j", "n", 12)
    + "qin, kin, vin = Split<axis=2, split=[4,4,4]>(j); "
    + "".join(heads(x, f"{x}in", perm, "[0,0,2,-1]") for x, perm in PERMS.items())
    + "s1 = MatMul(q, k); s2 = Div(s1, 1.4142135); "
    + f"h1 = Shape(s2); h2 = Slice(h1, [-1], [{2**63 - 1}], [0]); ns = Squeeze<axes=[0]>(h2); "
    + "h3 = Shape(s2); h4 = Slice(h3, [-2], [-1], [0]); nd = Squeeze<axes=[0]>(h4); d = Sub(ns, nd); "
    + "u1 = Unsqueeze<axes=[0]>(d); u2 = Unsqueeze<axes=[0]>(ns); u3 = Unsqueeze<axes=[0]>(ns); "
    + "t0 = Constant<value=float[1,1,5,5] {"
    + ",".join(map(str, np.tri(5).ravel()))
    + "}>(); t1 = Slice(t0, u1, u2, [2], [1]); t2 = Slice(t1, [0], u3, [3], [1]); t = Cast<to=9>(t2); "
    + f"w = Where(t, s2, -10000.0); {MASK} s = Add(w, m); {CONTEXT} c = Reshape(c2, [0,0,-1]); "
    + f"{flat_linear('o', 'c', 4)} y = Add(e, o)"
)


@pytest.mark.parametrize(
    ("batch", "block", "fused"),
    [
        ("B", EMBEDDING + NORM + BERT, {"Attention", "EmbedLayerNormalization"}),
        ("1", EMBEDDING + NORM + BERT, {"Attention"}),
        ("B", EMBEDDING + NORM + DISTILBERT, {"Attention"}),
        ("B", "ew = Gather(W[9,4], ids); e = Add(ew, W[4]); " + NORM + GPT2, {"Attention"}),
    ],
    ids=["bert", "bert with one sequence", "distilbert", "gpt2"],
)
@pytest.mark.parametrize("target", [None, "onnxruntime"])
def test_the_runtime_still_fuses_old_transformers(batch, block, fused, target):
    original = sketch(f"int64[{batch},S] ids, int64[{batch},S] mask", block, 11)
    assert fused <= set(runtime_ops(original))
    result = unchecked(original, target=target)
    assert target is None or result.report.target.fits
    assert "keep_runtime_fusions" in result.rules
    assert fused <= set(runtime_ops(result.model))
    assert len(runtime_ops(result.model)) <= len(runtime_ops(original))
    feed = judge.generated_feeds(original)[0]
    assert (
        judge.differs(judge.session(original).run(None, feed), judge.session(result.model).run(None, feed), 0) is None
    )


@pytest.mark.parametrize("target", [None, "onnxruntime"])
@pytest.mark.parametrize("batch", ["B", "1"])
def test_the_runtime_still_fuses_the_embedding_before_its_own_attention(batch, target):
    body = (
        "s = Shape(ids); g = Gather(s, 1); c = Cast<to=7>(g); r = Range(0, c, 1); u = Unsqueeze(r, [0]); "
        "i = Expand(u, s); p = Gather(W[9,4], i); w = Gather(W[9,4], ids); t = Gather(W[2,4], types); "
        f"a = Add(w, p); e = Add(a, t); {NORM} y = com.microsoft.Attention<num_heads=2>(n, W[4,12], W[12])"
    )
    original = sketch(f"int64[{batch},S] ids, int64[{batch},S] types", body, 17)
    original.opset_import.add(domain="com.microsoft", version=1)
    assert "EmbedLayerNormalization" in runtime_ops(original)
    assert_no_worse(original, unchecked(original, target=target).model)


@pytest.mark.parametrize("target", [{"extends": "onnxruntime", "exclude_ops": ["Div"]}, {"exclude_ops": ["Erf"]}])
def test_a_block_is_kept_only_for_a_runtime_that_takes_and_fuses_it(target):
    result = unchecked(fault("bert_attention_runtime_fusion"), target=target)
    assert result.report.target.fits
    assert "Div" not in result.ops


def test_attention_that_the_runtime_does_not_fuse_is_simplified():
    original = sketch("float[B,S,4] e, int64[B,S] mask", NORM + BERT, 11)
    next(node for node in original.graph.node if node.output == ["qin"]).input.reverse()
    assert "Attention" not in runtime_ops(original)
    assert "Div" not in unchecked(original).ops


def test_distilbert_is_still_fused_at_opset_13():
    original = sketch("int64[B,S] ids, int64[B,S] mask", EMBEDDING + NORM + DISTILBERT, 11)
    assert runtime_ops(unchecked(original, optimize={"opset": 13}).model) == runtime_ops(original)


@pytest.mark.parametrize(
    "block",
    [EMBEDDING + NORM + BERT, EMBEDDING + NORM + DISTILBERT, "e = Gather(W[9,4], ids); " + NORM + GPT2],
    ids=["bert", "distilbert", "gpt2"],
)
def test_a_pinned_transformer_gets_fused_attention_for_the_target(block):
    original = sketch("int64[B,S] ids, int64[B,S] mask", block.replace("s2, -10000.0", "s2, -3.4028235e38"), 11)
    result = unchecked(original, target="onnxruntime", dims={"B": 2, "S": 3})
    assert "Attention" in runtime_ops(result.model)
    feed = {"ids": np.array([[1, 2, 3], [4, 5, 6]]), "mask": np.array([[1, 1, 1], [1, 0, 0]])}
    wanted, found = (judge.session(model).run(None, feed) for model in (original, result.model))
    assert judge.differs(wanted, found, 1e-5) is None
