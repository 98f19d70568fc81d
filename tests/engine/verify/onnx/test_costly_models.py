"""Where verification saves runs, it still finds the wrong rules."""

import numpy as np
import pytest

from graphmill.engine.rewrite.rule import rule
from graphmill.engine.verify.onnx.reference import Reference
from graphmill.engine.workload import cases
from tests.support.verifying import dropping, scaling, verdict, verified, with_weights

ROWS = np.random.default_rng(0).uniform(1, 2, (24, 1, 64)).astype("float32")
ONLY_SAMPLES = {"compress": {"goal": "size"}, "verify": {"generate": False}}


def samples(**changed):
    return {f"{number}/x": changed.get(f"row{number}", row) for number, row in enumerate(ROWS)}


def compressible(first):
    text = f"g (float[N,64] x) => (float[N,512] y) <float most = {{5}}> {{ {first}  y = MatMul(a, w) }}"
    return with_weights(text, w=(64, 512))


@pytest.mark.parametrize(
    ("first", "odd_row"),
    [("a = Relu(x)", -ROWS[0]), ("a = Min(x, most)", 3 * ROWS[0]), ("a = Trilu(x)", ROWS[:2, 0])],
    ids=["lowest", "highest", "largest"],
)
def test_before_compression_the_extreme_samples_are_among_the_few(first, odd_row):
    wrong = dropping(op := first[4:].split("(")[0])
    result = verified(compressible(first), wrong, spec=ONLY_SAMPLES, samples=samples(row13=odd_row))
    assert verdict(result) == ("passed", [f"drop_{op.lower()}"])
    assert (result.report.compress.status, result.report.verification.samples) == ("compressed", 4)


def test_a_lossless_model_that_compression_keeps_is_verified_on_all_samples():
    text = """g (float[N,64] x) => (float[N,64] y) <float odd = {1.5}, float near = {1.501}> {
        e = Equal(x, odd)  a = Where(e, near, x)  y = Sin(a)
    }"""

    @rule("Where")
    def drop_where(node, rewrite):
        return node.inputs[2]

    result = verified(text, drop_where, spec=ONLY_SAMPLES, samples=samples(row13=np.full((1, 64), 1.5, "float32")))
    assert verdict(result) == ("passed", ["drop_where"])
    assert (result.report.compress.status, result.report.verification.samples) == ("unchanged", len(ROWS))
    assert "Where" in result.ops


def test_before_compression_a_sample_is_added_for_the_branch_that_it_takes():
    first = """t = ReduceMax<keepdims=0>(x)  k = Constant<value_float=1.5>()  c = Equal(t, k)
        a = If(c) <then_branch = a () => (float[N,64] u) { s = Sin(x)  u = Neg(s) },
                   else_branch = b () => (float[N,64] v) { v = Cos(x) }>"""
    given = samples(row13=np.full((1, 64), 1.5, "float32"))
    result = verified(compressible(first), dropping("Sin"), spec=ONLY_SAMPLES, samples=given)
    assert (verdict(result), result.report.compress.status) == (("passed", ["drop_sin"]), "compressed")


def test_a_large_model_starts_with_short_inputs_and_still_gets_a_long_one(monkeypatch):
    monkeypatch.setattr(Reference, "is_large", True)
    text = """g (int64[1,T] x) => (float[1,?] y) <int64[1] start = {0}, int64[1] end = {10}, int64[1] axis = {1}> {
        s = Slice(x, start, end, axis)  f = Cast<to=1>(s)  y = Sin(f)
    }"""
    result = verified(text, dropping("Slice"))
    assert verdict(result) == ("passed", ["drop_slice"])
    assert [run["x"][1] for run in result.report.verification.runs] == [3, 1, 11]


def test_a_large_random_model_draws_the_same_numbers_in_every_check(monkeypatch):
    monkeypatch.setattr(Reference, "is_large", True)
    text = "g (float[N,64] x) => (float[N,64] y) { r = RandomNormalLike(x)  s = Identity(r)  y = Add(x, s) }"
    assert verdict(verified(text, samples=samples())) == ("passed", [])


class TestCostlyInputs:
    @pytest.fixture(autouse=True)
    def _every_input_is_costly(self, monkeypatch):
        monkeypatch.setattr(cases, "_COSTLY_ELEMENTS", 0)

    def test_a_batch_runs_at_two_sizes(self):
        result = verified("g (float[N,4] x) => (float[N,4] y) { y = Sin(x) }")
        assert [run["x"] for run in result.report.verification.runs] == [[2, 4], [1, 4]]

    @pytest.mark.parametrize(
        ("text", "op"),
        [
            ("g (float[N,4] x) => (float[N,4] y) <int64 k = {0}> { c = CumSum(x, k)  y = Sin(c) }", "CumSum"),
            ("g (float[N,3] x) => (float[] y) { s = Squeeze(x)  y = Sin(s) }", "Squeeze"),
            ("g (int32[N,8] x) => (int32[N,8] y) { a = Abs(x)  y = Neg(a) }", "Abs"),
            ("g (float[N,64] x) => (float[N,64] y) <float k = {5}> { a = Min(x, k)  y = Sin(a) }", "Min"),
        ],
        ids=["several rows", "one row", "negative integers", "wide values"],
    )
    def test_a_rule_that_is_wrong_only_for(self, text, op):
        assert verdict(verified(text, dropping(op))) == ("passed", [f"drop_{op.lower()}"])

    def test_a_size_runs_again_if_wide_values_hide_errors(self):
        text = "g (int32[N,1] x) => (float[N,1] y) { f = Cast<to=1>(x)  l = Log(f)  y = Sin(l) }"
        runs = verified(text, scaling("Sin", 1.01)).report.verification.runs
        assert [run["x"][0] for run in runs] == [2, 1, 1]

    @pytest.mark.parametrize(
        ("op", "sample", "largest"), [("Sin", 40, 11), ("Sin", 20, 64), ("MaxPool<kernel_shape=[1]>", 40, 64)]
    )
    def test_a_long_sample_stands_in_for_a_long_input_unless_there_are_strides(self, op, sample, largest):
        text = f"g (float[N,1,T] x) => (float[N,1,T] y) {{ y = {op}(x) }}"
        runs = verified(text, samples={"x": ROWS[:1, :, :sample]}).report.verification.runs
        assert runs[-1]["x"] == [2, 1, largest]

    def test_two_flags_still_take_every_combination(self):
        @rule("Or")
        def xor_instead(node, rewrite):
            return rewrite.op("Xor", *node.inputs)

        text = "g (float[N,4] x, bool p, bool q) => (float[N,4] y) { c = Or(p, q)  s = Sin(x)  y = Where(c, x, s) }"
        assert verdict(verified(text, xor_instead)) == ("passed", ["xor_instead"])
