"""A model becomes float16 throughout, except around what float16 cannot hold."""

from pathlib import Path

import numpy as np
import onnx
import onnx.reference
import pytest

from graphmill.engine.errors import InvalidSpecError
from tests.support import judge
from tests.support.verifying import verified, with_weights

BOTH = {"target": {"precision": "float16"}}
ONLY = {
    "target": {"dtypes": ["float16", "int64", "bool"], "approximate": True},
    "io_types": {"x": "float16", "y": "float16"},
}
RNG = np.random.default_rng(0)


def layers(body, constants="", opset=17, inputs=""):
    """A model in which `body` takes `a` from one layer, and gives `b` to the next."""
    text = (
        f"g (float[N,16] x{inputs}) => (float[N,16] y) <{constants}> {{ a = MatMul(x, w)  {body}  y = MatMul(b, v) }}"
    )
    return with_weights(text.replace("<> ", ""), opset, w=(16, 16), v=(16, 16))


def converted(model, spec, size=1, more=None):
    """Runs the job, and checks its result on a new input in ONNX's reference evaluator, which has real float16."""
    dtype = spec.get("io_types", {}).get("x", "float32")
    *feeds, unseen = ({"x": RNG.normal(0, size, (4, 16)).astype(dtype)} | (more or {}) for _ in range(13))
    samples = {f"{number}/{name}": array for number, feed in enumerate(feeds) for name, array in feed.items()}
    result = verified(model, spec=spec, samples=samples)
    onnx.checker.check_model(result.model, full_check=True)
    (expected,) = judge.session(model).run(None, unseen | {"x": unseen["x"].astype("float32")})
    with np.errstate(all="ignore"):
        (emulated,) = onnx.reference.ReferenceEvaluator(result.model).run(None, unseen)
    for actual in (emulated, judge.session(result.model, optimized=True).run(None, unseen)[0]):
        np.testing.assert_allclose(actual, expected, atol=0.01 * np.abs(expected).max())
    return result


def kept(result):
    return sorted(entry.op for entry in result.report.target.float16.kept)


def test_weights_keep_their_names_and_only_the_inputs_and_outputs_get_casts():
    result = converted(layers("b = Tanh(a)"), BOTH)
    assert result.ops == ["Cast", "MatMul", "Tanh", "MatMul", "Cast"]
    assert {(weight.name, weight.data_type) for weight in result.model.graph.initializer} == {("w", 10), ("v", 10)}
    assert (result.report.target.float16.judged_on, result.report.warnings) == ("samples", [])
    assert (result.report.optimize.nodes_after, "narrow_float32" in {r.rule for r in result.report.rewrites}) == (
        5,
        True,
    )


SQUARES = "s = Mul(a, a)  m = ReduceMean<axes=[1]>(s)  r = Sqrt(m)  b = Div(a, r)"


def test_the_samples_decide_what_stays_float32():
    assert kept(converted(layers(SQUARES), BOTH)) == []
    result = converted(layers(SQUARES), BOTH, size=500)
    assert (kept(result), result.report.target.float16.casts) == (["Mul", "ReduceMean", "Sqrt"], 4)


def test_a_light_node_between_two_that_overflow_gets_no_casts():
    body = "s = Mul(a, a)  r = Sqrt(s)  n = Neg(r)  t = Mul(n, n)  b = Sqrt(t)"
    result = converted(layers(body), BOTH | {"optimize": False}, size=500)
    assert ("Neg" in kept(result), result.report.target.float16.casts) == (True, 4)


def test_what_overflows_does_not_fit_a_target_without_float32():
    target = converted(layers(SQUARES), ONLY, size=500).report.target
    assert not target.fits
    assert any("it stays float32, since 's' reaches" in row.reason for row in target.unsupported)


def test_a_lowering_for_a_target_without_float32_does_not_overflow():
    model = layers("b = LayerNormalization(a, one)", f"float[16] one = {{{','.join('1' * 16)}}}")
    result = converted(model, ONLY | {"target": ONLY["target"] | {"opset": 13}}, size=500)
    assert result.report.target.fits
    assert "Cast" not in result.ops


def test_a_mask_of_the_lowest_float_and_a_tiny_epsilon_become_float16():
    body = "m = Where(keep, a, lowest)  p = Softmax(m)  e = Add(p, tiny)  b = Div(p, e)"
    model = layers(body, "float lowest = {-3.4e38}, float tiny = {1e-12}", inputs=", bool[16] keep")
    assert converted(model, ONLY, more={"keep": np.arange(16) < 9}).report.target.fits


def test_a_huge_constant_that_is_no_mask_keeps_its_value():
    body = "m = Add(a, low)  p = Softmax(m)  s = Div(m, low)  b = Add(p, s)"
    assert "Div" in kept(converted(layers(body, f"float[16] low = {{{'-1e9,1,' * 7}1,1}}"), BOTH))


def test_arithmetic_on_sizes_stays_exact_beyond_the_measured_ones():
    body = """n = Shape<end=1>(a)  f = Cast<to=1>(n)  h = Mul(f, half)  c = Ceil(h)  i = Cast<to=7>(c)
        b = Slice(a, zero, i, zero)"""
    model = layers(body, "float half = {0.5}, int64[1] zero = {0}")
    model.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "M"
    session = judge.session(converted(model, BOTH).model)
    assert session.run(None, {"x": np.ones((4101, 16), "float32")})[0].shape == (2051, 16)


def test_branches_and_loops_are_measured():
    body = """b = If(flag) <
        then_branch = t () => (float[N,16] u) {
            u = Loop(two, flag, a) <body = l (int64 i, bool c, float[N,16] p) => (bool d, float[N,16] q) {
                d = Identity(c)  h = MatMul(p, w)  s = Mul(h, h)  q = Sqrt(s) }> },
        else_branch = e () => (float[N,16] z) { z = MatMul(a, v) }>"""
    result = converted(layers(body, "int64 two = {2}", inputs=", bool flag"), BOTH, 500, {"flag": np.array(True)})
    reasons = {entry.op: entry.reason for entry in result.report.target.float16.kept}
    assert "'s' reaches" in reasons["Mul"]
    assert "no input reached" in reasons["MatMul"]
    assert kept(result).count("MatMul") == 1


def test_tensors_of_small_values_stay_float32_if_the_outputs_need_that():
    assert "Mul" in kept(converted(layers(SQUARES), BOTH, size=1e-4))


@pytest.mark.parametrize(
    ("body", "verify"),
    [("s = Add(a, big)  t = Abs(s)  b = Sub(t, big)", {}), ("b = Tanh(a)", {"rtol": 1e-5, "atol": 1e-5})],
)
def test_a_model_that_float16_changes_too_much_stays_float32(body, verify):
    result = converted(layers(body, "float big = {9000}"), BOTH | {"verify": verify})
    assert "Cast" not in result.ops
    assert not result.report.target.fits
    assert "stays float32, since in real float16" in result.report.target.unsupported[0].reason


@pytest.mark.parametrize("trap", ["optional_outputs_left_empty", "scatter_full_cover_with_reduction"])
def test_the_result_avoids_forms_that_onnx_runtime_lacks_in_float16(trap):
    model = judge.load(Path(__file__).parents[2] / f"traps/{trap}.onnxtxt")
    assert verified(model, spec={"target": ONLY["target"]}).report.target.float16.budget_kept


def test_without_samples_there_is_a_warning():
    assert [found.code for found in verified(layers("b = Tanh(a)"), spec=BOTH).report.warnings] == [
        "float16_without_samples"
    ]


def test_a_target_without_float16_is_refused():
    with pytest.raises(InvalidSpecError, match="does not have float16"):
        verified(layers("b = Tanh(a)"), spec={"target": {"precision": "float16", "dtypes": ["float32"]}})


def test_more_samples_are_judged_if_the_budget_needs_them_and_the_user_gave_them():
    model = with_weights(
        "g (float[N,16] x) => (int64[N] y) { a = MatMul(x, w) y = ArgMax<axis=1, keepdims=0>(a) }", 17, w=(16, 16)
    )
    rows = (
        100 * np.eye(16, dtype="float32")[np.arange(1200) % 16] + np.random.default_rng(0).random((1200, 16), "f") / 100
    )
    report = verified(model, spec=BOTH | {"verify": False}, samples={"x": rows}).report.target.float16
    assert (report.judged_samples, report.budget_shown) == (450, True)
