"""A verdict claims no more than was shown, holds at both of the runtime's levels, and comes with its warnings."""

import platform
import re
from pathlib import Path

import pytest

import graphmill
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.job import Limits
from graphmill.engine.report.warnings import MACHINE_CODES
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.runtime import errors
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.verify.onnx import judging, reference
from tests.support import judge
from tests.support.rewriting import parse
from tests.support.verifying import dropping, scaling, verdict, verified, with_weights

ROOT = Path(__file__).parents[4]
SINE = "g (float[N,4] x) => (float[N,4] y) { s = Sin(x)  y = Neg(s) }"


def fault(name):
    return judge.load(ROOT / f"tests/faults/{name}.onnxtxt")


def warned(result):
    return {warning.code: warning.message for warning in result.report.warnings}


def test_the_docs_list_every_warning_code():
    source = "".join(path.read_text("utf-8") for path in Path(graphmill.__file__).parent.rglob("*.py"))
    codes = set(re.findall(r'JobWarning\(\s*code="(\w+)"', source))
    assert {error.code for error in errors.StoppedError.__subclasses__()} == MACHINE_CODES
    assert "ran_at_one_size" in codes
    listed = set(re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/warnings.md").read_text("utf-8"), re.MULTILINE))
    assert (codes | MACHINE_CODES) - listed == set()


def test_a_plain_job_has_no_warnings():
    assert warned(verified(SINE)) == {}


@rule("Mul", priority=0)
def divide_instead(node, rewrite):
    """Correct, but it uncovers an RMS norm of a vector, which ONNX Runtime fuses into an op that it cannot load."""
    reciprocal = node.inputs[1].produced_by("Reciprocal")
    return reciprocal and rewrite.op("Div", node.inputs[0], reciprocal.inputs[0])


UNCOVERING = {"optimize": {"only": ["divide_instead"]}}


@pytest.mark.parametrize("large", [False, True], ids=["small", "large"])
def test_a_rule_that_breaks_only_the_optimizing_runtime_is_rolled_back(large, monkeypatch):
    monkeypatch.setattr(reference.Reference, "is_large", large)
    result = verified(fault("uncovers_rms_vector"), divide_instead, spec=UNCOVERING)
    assert verdict(result) == ("passed", ["divide_instead"])
    assert "with ONNX Runtime's optimizations" in warned(result)["rule_rolled_back"]


def test_no_rule_is_blamed_if_the_optimizing_runtime_fails_on_the_original_too():
    original = verified(fault("uncovers_rms_vector"), divide_instead, spec=UNCOVERING | {"verify": False}).model
    result = verified(original, spec={"optimize": False})
    assert (verdict(result), list(warned(result))) == (("inconclusive", []), ["runtime_optimizations_differ"])


def test_wrong_values_from_the_optimizing_runtime_roll_a_rule_back(monkeypatch):
    """The runtime is simulated here: with its optimizations on, it negates the outputs of any model that has a Sum."""
    open_session = reference.Reference.open

    def open_faulty(self, model, *edits, **options):
        runner = open_session(self, model, *edits, **options)
        if options.get("optimized") and any(node.op == "Sum" for node in model.graph.nodes):
            run = runner.run
            runner.run = lambda feed: {name: -value for name, value in run(feed).items()}
        return runner

    monkeypatch.setattr(reference.Reference, "open", open_faulty)
    result = verified(SINE, scaling("Sin", 1), spec={"optimize": {"only": ["scale_sin"]}})
    assert verdict(result) == ("passed", ["scale_sin"])


def test_an_empty_optional_is_not_folded():
    result = verified(fault("empty_optional_folded"))
    assert (verdict(result), warned(result)) == (("passed", []), {})
    assert "Optional" in result.ops


CRASHING = """g (int32[N] x) => (int32[N] y) <int32 least = {-2147483648}, int32 one = {1}> {
    z = Sub(x, x)  a = Add(z, least)  b = Sub(z, one)  y = Div(a, b)
}"""


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only these processors trap on it")
def test_a_crash_in_the_runtime_leaves_a_result_and_a_warning():
    result = verified(CRASHING)
    assert verdict(result) == ("skipped", [])
    assert set(warned(result)) == {"runtime_crashed", "step_skipped"}


def test_sizes_are_found_for_a_short_causal_table():
    result = verified(fault("causal_table_past_search"))
    assert verdict(result) == ("passed", [])
    assert not MACHINE_CODES & set(warned(result))


@pytest.mark.parametrize(
    ("limit", "code"), [({"run_seconds": 0.1}, "runtime_timeout"), ({"run_memory_mb": 8}, "out_of_memory")]
)
def test_an_endless_loop_is_stopped_when_verifying_and_when_measuring(limit, code):
    result = verified(fault("endless_loop_with_scan"), spec={"verify": limit, "streams": {"measure": True}})
    assert verdict(result) == ("skipped", [])
    assert "streams.measure" in warned(result)[code]
    assert "measured" not in result.report.streams.costs.sources
    assert result.report.depends_on_machine


def test_a_result_that_runs_out_of_memory_blames_no_rule():
    @rule("Sin", priority=0)
    def waste_memory(node, rewrite):
        if node.changed_by is None:
            huge = rewrite.op("Expand", rewrite.like(node, *node.inputs), rewrite.constant([2**50, 1, 1], "int64"))
            return rewrite.op("ReduceMax", huge, axes=[0], keepdims=0)
        return None

    result = verified(SINE, waste_memory, spec={"optimize": {"only": ["waste_memory"]}}, opset=17)
    assert verdict(result) == ("skipped", [])
    assert "running the result" in warned(result)["out_of_memory"]


@pytest.mark.parametrize(
    ("module", "error", "status"),
    [(reference, MemoryError, "skipped"), (judging, errors.OutOfMemoryError, "inconclusive")],
)
def test_running_out_of_memory_while_comparing_blames_no_rule(module, error, status, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr(module, "differences", fail)
    assert verdict(verified(SINE, scaling("Sin", 1.0001))) == (status, [])


def test_inputs_reach_the_leaves_of_a_tree():
    @rule("Abs")
    def negate(node, rewrite):
        return rewrite.op("Neg", node.inputs[0])

    model = fault("tree_thresholds_far_from_zero")
    assert verdict(verified(model)) == ("passed", [])
    assert verdict(verified(model, negate)) == ("passed", ["negate"])


@pytest.mark.parametrize("rows", ["N", "1"])
def test_thresholds_are_traced_through_a_scaler(rows):
    model = parse(f"""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 5]>
        g (float[{rows},2] x) => (float[{rows},1] y) {{
        r = Abs(x)  s = ai.onnx.ml.Scaler<offset=[0.0, 70000.0], scale=[1.0, 0.01]>(r)
        y = ai.onnx.ml.TreeEnsemble<n_targets=1, tree_roots=[0], nodes_featureids=[1], nodes_modes=uint8[1]{{0}},
            nodes_splits=float[1]{{0.5}}, nodes_truenodeids=[0], nodes_trueleafs=[1], nodes_falsenodeids=[1],
            nodes_falseleafs=[1], leaf_targetids=[0,0], leaf_weights=float[2]{{0.25, 0.75}}>(s) }}""")
    assert verdict(verified(model)) == ("passed", [])


def test_an_output_that_never_varied_is_inconclusive():
    text = "g (float[N,2] x) => (float[N,2] y) <float[2] low = {1e9, 2e9}> { s = Sin(x)  y = Max(s, low) }"
    result = verified(text)
    assert verdict(result) == ("inconclusive", [])
    assert "'y' of the original had the same values" in result.report.verification.reason


def test_an_output_that_depends_only_on_sizes_need_not_vary():
    text = "g (float[3,2] x) => (float[3,2] y, int64[2] z) { y = Sin(x)  z = Shape(y) }"
    assert verdict(verified(text)) == ("passed", [])


def test_a_dim_that_ran_at_one_size_is_named():
    result = verified(fault("batch_only_named_dynamic"))
    assert verdict(result) == ("passed", [])
    assert "only with N = 1" in warned(result)["ran_at_one_size"]


def test_sample_shapes_that_are_too_large_are_reported():
    result = verified(SINE, spec={"sample_shapes": {"x": [2**20, 4]}}, limits=Limits(sample_bytes=2**20))
    assert verdict(result) == ("inconclusive", [])
    assert "past the limit" in warned(result)["sample_shapes_unused"]


@pytest.mark.parametrize("field", ["input_shapes", "sample_shapes"])
@pytest.mark.parametrize("shapes", [{"x": [2, 5]}, {"x": [2]}, {"other": [2, 4]}])
def test_a_faulty_shape_is_blamed_on_its_own_field(field, shapes):
    with pytest.raises(InvalidSpecError, match=f"^{field}"):
        verified(SINE, spec={field: shapes})


def test_a_model_with_an_invalid_weight_is_not_told_to_give_samples():
    result = verified(with_weights("g (float[N,3,8,8] x) => (float[N,?,?,?] y) { y = Conv(x, w) }", w=(2, 4, 3, 3)))
    assert "may be invalid" in result.report.verification.reason
    assert "sample" not in result.report.verification.reason


def test_a_plan_for_a_guessed_size_says_so():
    assert "x [1, 4]" in warned(verified(SINE, spec={"memory": {}}))["size_guessed"]
    assert warned(verified(SINE, spec={"memory": {}, "sample_shapes": {"x": [9, 4]}})) == {}


@pytest.mark.parametrize(("op", "status"), [("Abs", "passed"), ("Sin", "inconclusive"), ("Exp", "inconclusive")])
def test_an_untaken_branch_is_a_warning_and_leaves_a_doubt_if_it_was_changed(op, status):
    text = """g (float[4] x) => (float[4] y) <float most = {1e20}> {
        t = ReduceSum<keepdims=0>(x)  c = Greater(t, most)  e = Exp(x)
        y = If(c) <then_branch = a () => (float[4] u) { s = Sin(e)  u = Neg(s) },
                   else_branch = b () => (float[4] v) { v = Cos(x) }>
    }"""
    result = verified(text, dropping(op))
    assert "then_branch" in warned(result)["untaken_branch"]
    assert verdict(result) == (status, [])


LONG_INPUTS = """g (float[N] x) => (float[N] y) <int64 most = {5000}, float k = {2}> { n = Size(x)  c = Greater(n, most)
    y = If(c) <then_branch = a () => (float[N] u) { s = Sin(x)  u = Mul(s, k) },
               else_branch = b () => (float[N] v) { v = Cos(x) }>
}"""


def test_a_changed_branch_for_sizes_that_never_ran_leaves_a_doubt():
    assert verdict(verified(LONG_INPUTS, dropping("Sin"))) == ("inconclusive", [])
    assert verdict(verified(LONG_INPUTS, spec={"dims": {"N": 4}})) == ("passed", [])


@pytest.mark.parametrize(("factor", "status"), [("{2}", "passed"), ("{3}", "inconclusive")])
def test_compare_does_not_pass_a_difference_in_an_untaken_branch(factor, status):
    assert graphmill.compare(parse(LONG_INPUTS), parse(LONG_INPUTS.replace("{2}", factor))).status == status


def test_a_stopped_run_with_the_runtimes_optimizations_leaves_a_doubt(monkeypatch):
    open_session = reference.Reference.open

    def open_slowly(self, *args, **options):
        if options.get("optimized"):
            raise errors.TooSlowError("it took too long")
        return open_session(self, *args, **options)

    monkeypatch.setattr(reference.Reference, "open", open_slowly)
    assert verdict(verified(SINE)) == ("inconclusive", [])


@pytest.mark.parametrize(
    "spec",
    [
        {"io_types": {"y": "float16"}},
        {"outputs": ["s"]},
        {"inputs": ["s"]},
        {"partition": {"by": "stages", "count": 2}},
    ],
)
def test_every_run_has_the_jobs_limits(spec, monkeypatch):
    limits, start = [], Runner.__init__

    def record(self, *args, **options):
        start(self, *args, **options)
        limits.append((self.seconds, self.memory_mb))

    monkeypatch.setattr(Runner, "__init__", record)
    verified(SINE, scaling("Sin", 1.001), spec=spec | {"verify": {"run_seconds": 7, "run_memory_mb": 100}})
    assert set(limits) == {(7, 100), (21, 300)}


HALF_ROOT = "g (float16[N,8] x) => (float16[N,8] y) <float16 k = {25552}> { s = Mul(x, k)  y = Abs(s) }"


@rule("Abs")
def abs_by_square(node, rewrite):
    """Correct on ONNX Runtime's CPU provider, which keeps the square as float32."""
    return rewrite.op("Sqrt", rewrite.op("Mul", node.inputs[0], node.inputs[0]))


def test_a_rule_that_overflows_only_in_real_float16_is_rolled_back():
    result = verified(HALF_ROOT, abs_by_square)
    assert verdict(result) == ("passed", ["abs_by_square"])
    assert "in real float16" in warned(result)["rule_rolled_back"]


def test_no_rule_is_blamed_for_an_overflow_that_the_original_has_too():
    assert verdict(verified(verified(HALF_ROOT, abs_by_square, spec={"verify": False}).model)) == ("passed", [])


NARROWING = {"target": {"dtypes": ["float32", "int64"], "approximate": True}}


@pytest.mark.parametrize("last", ["double[N,8] y", "int64[N,1] label"])
def test_narrowed_float64_is_judged_as_float32_and_no_more_loosely(last):
    text = f"""g (float[N,8] x) => ({last}) {{
        s = Sin(x)  c = Cos(s)  d = Cast<to=11>(c)  t = Tanh(d)  m = Mul(t, d)
        y = Softmax(m)  label = ArgMax<axis=1>(y) }}"""
    result = verified(text, scaling("Sin", 1.001), spec=NARROWING)
    assert verdict(result) == ("passed", ["scale_sin"])
    assert "narrow_float64" in result.rules


def test_rules_that_fail_loop_or_are_rolled_back_are_warnings():
    @rule("Sin")
    def fail(node, rewrite):
        raise KeyError("a fault in a plug-in")

    @rule("Neg")
    def loop(node, rewrite):
        return rewrite.like(node, *node.inputs)

    assert set(warned(verified(SINE, fail, loop))) == {"rule_failed", "rule_looped"}
    assert set(warned(verified(SINE, dropping("Sin")))) == {"rule_rolled_back"}
