"""Generated inputs are valid, and reach as much of a model as they can."""

import pytest

from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.job import Limits
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.workload.cases import CaseFinder
from tests.support.rewriting import parse
from tests.support.verifying import dropping, scaling, verdict, verified, with_weights


def feeds(model, sample_shapes=None):
    model = parse(model) if isinstance(model, str) else model
    finder = CaseFinder(read_model(model), Runner(model.SerializeToString()), sample_shapes)
    finder.add_all()
    return [case.feed for case in finder.cases], finder.error


def test_token_ids_fill_their_table_and_stay_inside_it():
    text = """g (int32[B,T] ids, int64[B,T] kinds) => (float[B,T,4] y) {
        wide = Cast<to=7>(ids)  a = Gather(words, wide)  b = Gather(types, kinds)  y = Add(a, b)
    }"""
    found, error = feeds(with_weights(text, words=(1000, 4), types=(2, 4)))
    assert error is None
    assert max(feed["ids"].max() for feed in found) > 900
    assert {kind for feed in found for kind in feed["kinds"].flat} == {0, 1}


def test_a_mask_is_ones_and_then_padding():
    found, _ = feeds("g (int64[B,T] attention_mask) => (int64[B,T] y) { y = Neg(attention_mask) }")
    rows = [row.tolist() for feed in found for row in feed["attention_mask"]]
    assert all(row[0] == 1 and row == sorted(row, reverse=True) for row in rows)
    assert any(0 in row for row in rows)


def test_lengths_fit_their_sequences():
    text = "g (float[B,T] x, int64[B] n) => (float[B,T] y) { y = ReverseSequence<batch_axis=0, time_axis=1>(x, n) }"
    found, error = feeds(text)
    assert error is None
    assert all(feed["n"].min() >= 1 and feed["n"].max() == feed["x"].shape[1] for feed in found)


def test_a_mask_over_past_and_new_tokens_gets_their_sum():
    text = """g (float[B,new] x, float[B,past] cache, float[B,total] weights) => (float[B,total] y) {
        both = Concat<axis=1>(cache, x)  y = Mul(both, weights)
    }"""
    found, _ = feeds(text)
    assert {1, 5} <= {feed["x"].shape[1] for feed in found}


def test_a_dim_that_is_named_by_a_formula_follows_it():
    found, error = feeds('g (float[3,n] a, float[3,"2*n + 1"] b) => (float[3,?] y) { y = Concat<axis=1>(a, b) }')
    assert error is None
    assert {feed["b"].shape[1] - 2 * feed["a"].shape[1] for feed in found} == {1}


def test_sizes_grow_until_the_model_runs():
    found, _ = feeds(with_weights("g (float[N,1,T] x) => (float[N,1,?] y) { y = Conv(x, w) }", w=(1, 1, 400)))
    assert {feed["x"].shape for feed in found} == {(1, 1, 512), (2, 1, 512), (3, 1, 512)}


ODD_WIDTH = "g (float[N,W] x) => (float[N,3] y) { s = Sin(x)  y = MatMul(s, w) }"


def test_a_model_that_rejects_every_guess_is_skipped_until_it_has_sample_shapes():
    model = with_weights(ODD_WIDTH, w=(37, 3))
    result = verified(model)
    assert verdict(result) == ("skipped", [])
    assert "sample_shapes" in result.report.verification.reason
    result = verified(model, spec={"sample_shapes": {"x": [6, 37]}})
    assert verdict(result) == ("passed", [])
    assert {tuple(run["x"]) for run in result.report.verification.runs} == {(6, 37), (1, 37)}


def test_inputs_past_the_limit_are_not_made():
    result = verified("g (float[100000,100000] x) => (float[?,?] y) { y = Sin(x) }", limits=Limits(sample_bytes=2**20))
    assert verdict(result) == ("skipped", [])
    assert "past the limit" in result.report.verification.reason


def test_an_endless_loop_is_given_up():
    text = """g (float[2] x) => (float[2] y) <bool go = {1}> {
        y = Loop("", go, x) <body = b (int64 i, bool c, float[2] v) => (bool d, float[2] w) {
            d = Or(c, c)  w = Sin(v)
        }>
    }"""
    result = verified(text, spec={"verify": {"run_seconds": 0.05}})
    assert verdict(result) == ("skipped", [])
    assert "more than 0.05 s" in result.report.verification.reason


def test_inputs_turn_positive_where_others_give_only_nan():
    text = "g (float[64] x) => (float[1] y) { l = Log(x)  s = Sin(l)  y = ReduceSum(s) }"
    assert verdict(verified(text, scaling("Sin", 1.01))) == ("passed", ["scale_sin"])


BRANCHES = """y = If(c) <then_branch = a () => (float[N,4] u) { s = Sin(x)  u = Neg(s) },
                         else_branch = b () => (float[N,4] v) { k = Cos(x)  v = Neg(k) }>"""
CONDITIONS = {
    "a flag": (", bool c", ""),
    "a rate": (", int64 rate", "known = Constant<value_int=16000>()  c = Equal(rate, known)"),
    "a large sum": ("", "t = ReduceSum<keepdims=0>(x)  most = Constant<value_float=300.0>()  c = Greater(t, most)"),
    "a size": ("", "n = Size(x)  four = Constant<value_int=4>()  c = Equal(n, four)"),
}


@pytest.mark.parametrize("op", ["Sin", "Cos"])
@pytest.mark.parametrize(("inputs", "condition"), CONDITIONS.values(), ids=CONDITIONS)
def test_both_branches_of_an_if_are_checked(inputs, condition, op):
    result = verified(f"g (float[N,4] x{inputs}) => (float[N,4] y) {{ {condition}  {BRANCHES} }}", scaling(op, 1.01))
    assert verdict(result) == ("passed", [f"scale_{op.lower()}"])
    assert result.report.verification.untaken_branches == []


def test_a_branch_that_no_input_reaches_is_reported():
    condition = "t = ReduceSum<keepdims=0>(x)  most = Constant<value_float=1e20>()  c = Greater(t, most)"
    result = verified(f"g (float[N,4] x) => (float[N,4] y) {{ {condition}  {BRANCHES} }}")
    assert result.report.verification.untaken_branches == ["If/then_branch"]


def test_a_default_is_both_used_and_overridden():
    @rule("Mul")
    def trust_the_default(node, rewrite):
        default = node.inputs[1].default
        return None if default is None else rewrite.op("Mul", node.inputs[0], rewrite.constant(default))

    text = "g (float[N,2] x, float[2] gain) => (float[N,2] y) <float[2] gain = {2, 3}> { y = Mul(x, gain) }"
    result = verified(text, trust_the_default)
    assert verdict(result) == ("passed", ["trust_the_default"])
    assert {"gain" in run for run in result.report.verification.runs} == {True, False}


KINDS = {
    "sequence in": "g (seq(float[N,2]) xs) => (float[?,2] y) { x = ConcatFromSequence<axis=0>(xs)  y = Sin(x) }",
    "sequence out": "g (float[N,2] x) => (seq(float[N,2]) y) { s = Sin(x)  y = SequenceConstruct(x, s) }",
    "optional": "g (optional(float[N,2]) o) => (float[N,2] y) { x = OptionalGetElement(o)  y = Sin(x) }",
    "map in": """g (map(string, float) m) => (float[1,2] y) {
        x = ai.onnx.ml.DictVectorizer<string_vocabulary=["u", "v"]>(m)  y = Sin(x) }""",
    "map out": """g (float[N,2] x) => (seq(map(int64, float)) y) {
        s = Sin(x)  y = ai.onnx.ml.ZipMap<classlabels_int64s=[4, 9]>(s) }""",
    "string in": """g (string[N] t) => (float[N] y) {
        x = ai.onnx.ml.LabelEncoder<keys_strings=["red", "blue"], values_floats=[1.0, 2.0]>(t)  y = Sin(x) }""",
    "string out": "g (float[N] x) => (string[N] y) { s = Sin(x)  y = Cast<to=8>(s) }",
    "bfloat16": "g (bfloat16[N,4] b) => (bfloat16[N,4] y) { x = Cast<to=1>(b)  s = Sin(x)  y = Cast<to=16>(s) }",
    "float16": "g (float16[N,4] x) => (float16[N,4] y) { s = Sin(x)  y = Neg(s) }",
    "unknown rank": "g (float[] x) => (float[] y) { s = Sin(x)  y = Transpose<perm=[2,0,1]>(s) }",
}


@pytest.mark.parametrize("text", KINDS.values(), ids=KINDS)
def test_every_kind_of_value_is_made_and_compared(text):
    model = parse(f'<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]> {text}')
    assert verdict(verified(model, dropping("Sin"))) == ("passed", ["drop_sin"])
