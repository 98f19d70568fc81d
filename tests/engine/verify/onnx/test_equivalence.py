"""Models whose outputs cannot decide alone: random, chaotic, quantized, saturated or blank."""

import pytest

from graphmill.engine.rewrite.rule import rule
from tests.support.rewriting import parse
from tests.support.verifying import dropping, scaling, verdict, verified, with_weights


def chaotic(turns=40):
    """Sin(9 x), again and again: the last bit of the first step decides the sign of the last."""
    body = "  ".join(f"m{i} = Mul(s{i}, k)  s{i + 1} = Sin(m{i})" for i in range(turns))
    return f"g (float[N,16] x) => (float[N,16] y) <float k = {{9}}> {{ s0 = Cos(x)  {body}  y = Neg(s{turns}) }}"


def rounding_differently(op):
    return scaling(op, 1 + 2**-23)


@pytest.mark.parametrize("opset", [13, 22])
def test_a_chaotic_model_is_inconclusive_and_keeps_its_rules(opset):
    result = verified(chaotic(), rounding_differently("Cos"), opset=opset)
    verification = result.report.verification
    assert verdict(result) == ("inconclusive", [])
    assert "each rewritten region agrees" in verification.reason
    assert verification.sensitivity > 0.3
    assert verification.intermediates > 0
    assert "scale_cos" in result.rules


def test_a_wrong_rule_in_a_chaotic_model_is_found_in_the_inner_tensors():
    result = verified(chaotic(), scaling("Cos", 1.01))
    assert verdict(result) == ("passed", ["scale_cos"])
    assert result.report.verification.rolled_back[0].reason.startswith("tensor 's0' is off")


def test_a_wrong_rule_after_the_chaos_is_found_too():
    assert verdict(verified(chaotic(), rounding_differently("Cos"), scaling("Neg", 1.01))) == (
        "inconclusive",
        ["scale_neg"],
    )


def test_a_fault_that_looks_like_chaos_on_every_input_is_found():
    """The region agrees and the output is finite and far off, but rounding does not move the original."""
    text = """g (float[N,64] x) => (float[N,64] y) <float tiny = {1e-12}, float least = {1e-30}> {
        r = Relu(x)  a = Add(r, tiny)  m = Max(a, least)  y = Log(m)
    }"""
    assert verdict(verified(text, dropping("Add"))) == ("passed", ["drop_add"])


def test_rounding_that_grows_a_little_passes():
    result = verified(chaotic(4), rounding_differently("Cos"))
    assert verdict(result) == ("passed", [])
    assert result.report.verification.max_error > 2e-5


QUANTIZED = """g (float[N,64] x) => (float[N,8] y) <float step = {0.01}> {
    h = MatMul(x, w)  c = Tanh(h)  d = Div(c, step)  r = Round(d)  y = MatMul(r, v)
}"""


def test_a_tripped_quantizer_is_no_fault():
    result = verified(with_weights(QUANTIZED, w=(64, 16384), v=(16384, 8)), scaling("Tanh", 1 + 2**-21))
    assert verdict(result) == ("passed", [])
    assert result.report.verification.max_error > 1e-3


def test_a_quantizer_does_not_excuse_a_fault():
    model = with_weights(QUANTIZED, w=(64, 16384), v=(16384, 8))
    assert verdict(verified(model, scaling("Tanh", 1.002))) == ("passed", ["scale_tanh"])


def test_a_tiny_change_that_matters_more_than_rounding_is_a_fault():
    text = """g (float[N,8] x) => (float[N,8] y) <float tiny = {1e-12}> {
        r = Relu(x)  a = Add(r, tiny)  y = Log(a)
    }"""
    assert verdict(verified(text, dropping("Add"))) == ("passed", ["drop_add"])


def test_a_length_counted_in_floats_is_not_taken_for_sensitivity():
    text = """g (float[4] x) => (float[?] y) <float one = {1}, int64[1] start = {0}> {
        s = Sin(x)  a = Add(s, one)  c = Ceil(a)  t = ReduceSum(c)  n = Cast<to=7>(t)
        z = Slice(table, start, n)  k = Cos(x)  y = Concat<axis=0>(k, z)
    }"""
    result = verified(with_weights(text, table=(64,)), scaling("Cos", 1.0005))
    assert verdict(result) == ("passed", ["scale_cos"])
    assert result.report.verification.sensitivity < 1e-4


def test_a_class_label_does_not_hide_a_fault():
    text = "g (float[N,8] x) => (int64[N,1] y) { s = Sin(x)  y = ArgMax<axis=1>(s) }"
    assert verdict(verified(text)) == ("passed", [])
    assert verdict(verified(text, scaling("Sin", 1.01))) == ("passed", ["scale_sin"])


@pytest.mark.parametrize(
    "body",
    [
        "z = Sub(s, s)  y = Div(z, z)",
        "none = Constant<value_ints=[0]>()  y = Slice(s, none, none)",
    ],
    ids=["all NaN", "empty"],
)
def test_a_comparison_that_could_not_fail_does_not_pass(body):
    result = verified(f"g (float[N,4] x) => (float[?,4] y, float[N,4] fine) {{ s = Sin(x)  fine = Cos(x)  {body} }}")
    assert verdict(result) == ("inconclusive", [])
    assert "'y'" in result.report.verification.reason


RANDOM = {
    "normal": "n = RandomNormalLike(s)  y = Add(s, n)",
    "seeded": "n = RandomUniformLike<seed=3.0>(s)  y = Add(s, n)",
    "dropout": "p = Constant<value_float=0.5>()  t = Constant<value=bool{1}>()  y = Dropout(s, p, t)",
    "in a branch": """t = Constant<value=bool{1}>()  y = If(t) <
        then_branch = a () => (float[N,16] u) { n = RandomNormalLike(s)  u = Add(s, n) },
        else_branch = b () => (float[N,16] v) { v = Neg(s) }>""",
    "in a function": "y = local.Noisy(s)",
}


@pytest.mark.parametrize("body", RANDOM.values(), ids=RANDOM)
def test_random_ops_neither_raise_alarms_nor_hide_faults(body):
    model = parse(f"""<ir_version: 9, opset_import: ["" : 18, "local" : 1]>
        g (float[N,16] x) => (float[N,16] y) {{ i = Identity(x)  s = Sin(i)  {body} }}
        <domain: "local", opset_import: ["" : 18]>
        Noisy (p) => (q) {{ j = Identity(p)  n = RandomNormalLike(j)  q = Add(j, n) }}""")
    result = verified(model)
    assert (verdict(result), result.report.verification.max_error) == (("passed", []), 0)
    assert str(result.model).count("seed") == str(model).count("seed")
    assert verdict(verified(model, scaling("Sin", 1.01))) == ("passed", ["scale_sin"])


def test_draws_stay_in_step_when_some_inputs_are_rejected():
    text = """g (float[N,M] x) => (float[?,4] y) <int64[2] fours = {-1, 4}> {
        i = Identity(x)  n = RandomNormalLike(i)  a = Add(i, n)  y = Reshape(a, fours)
    }"""
    result = verified(text)
    assert (verdict(result), result.report.verification.max_error) == (("passed", []), 0)


def test_merging_two_draws_is_a_fault():
    @rule("Sub")
    def merge_draws(node, rewrite):
        first, second = node.inputs
        return None if first is second else rewrite.op("Sub", first, first)

    text = "g (float[N,16] x) => (float[N,16] y) { a = RandomNormalLike(x)  b = RandomNormalLike(x)  y = Sub(a, b) }"
    assert verdict(verified(text, merge_draws)) == ("passed", ["merge_draws"])


def test_jitter_that_many_nodes_share_adds_up_like_independent_errors():
    """256 errors of up to 2**-21 add up to about 1.5e-5. Without random signs, shared draws would give 6e-5."""
    body = "  ".join(f"s{i + 1} = Mul(s{i}, k)" for i in range(256))
    text = f"g (float[64,64] x) => (float[64,64] y) <float[64] k = {{{','.join(['1.001'] * 64)}}}> "
    text += f"{{ s0 = Cos(x)  {body}  y = Neg(s256) }}"
    spec = {"optimize": {"only": ["scale_cos"]}}
    verification = verified(text, scaling("Cos", 1 + 3e-5), spec=spec).report.verification
    assert 6e-6 < verification.sensitivity < 2.5e-5
