"""Lowering the opset and the IR version for a target."""

import random

import numpy as np
import onnx
import pytest
from onnx import defs

from benchmarks.opsets import OPSETS, outcome_of, suite_cases
from graphmill.engine.rules.opsets.downgrades.compatible import COMPATIBLE
from graphmill.engine.rules.opsets.downgrades.declaring import CONVERSIONS
from tests.support import judge
from tests.support.rewriting import parse, run_spec


def lowered(model, opset, ir_version=6, feeds=None):
    spec = {"verify": False, "optimize": False, "target": {"opset": opset, "ir_version": ir_version}}
    result = run_spec(model, spec)
    assert result.report.optimize.failed_rules == {}
    onnx.checker.check_model(result.model, full_check=True)
    assert judge.fault(model, result.model, feeds or judge.generated_feeds(model), 1e-6) is None
    return result


def assert_fits(result, opset, ir_version=6):
    assert result.report.target.fits, result.report.target.unsupported
    assert (result.model.opset_import[0].version, result.model.ir_version) == (opset, ir_version)


CONVERTED = {
    "softmax_middle_axis": "g (float[N,3,4] x) => (float[N,3,4] y) { y = Softmax<axis = 1>(x) }",
    "uneven_split": """g (float[N,7] x) => (float[N,A] a, float[N,B] b, float[N,C] c) {
        a, b, c = Split<axis = 1, num_outputs = 3>(x) }""",
    "part_of_shape": "g (float[N,M,2] x) => (int64[1] y) { y = Shape<start = -2, end = -1>(x) }",
    "reduce_no_axes": "g (float[N,3] x) => (float[N,3] y) { y = ReduceL1<noop_with_empty_axes = 1>(x) }",
    "pad_some_axes": """g (float[N,3] x) => (float[N,6] y) <int64[2] p = {1, 2}, int64[1] a = {-1}> {
        y = Pad(x, p, "", a) }""",
    "last_maximum": "g (int32[N,5] x) => (int64[N,1] y) { y = ArgMax<axis = 1, select_last_index = 1>(x) }",
    "int64_maximum": """g (int64[N] x) => (int64[N] y) <int64 k = {9007199254740993}> { y = Max(x, k) }""",
    "any_of_bools": "g (bool[N,3] x) => (bool[1,1] y) { y = ReduceMax(x) }",
    "whole_exponent": "g (float[N] x, int64[N] k) => (float[N] y) { y = Pow(x, k) }",
    "in_a_branch": """g (bool c, float[N,3,2] x) => (float[N,3,2] y) {
        y = If(c) <then_branch = t () => (float[N,3,2] a) { a = Softmax<axis = 1>(x) },
                   else_branch = e () => (float[N,3,2] b) { k = Constant<value_float = 2.0>()  b = Mul(x, k) }> }""",
}


@pytest.mark.parametrize("name", CONVERTED)
def test_a_conversion_keeps_the_meaning(name):
    assert_fits(lowered(parse(CONVERTED[name], 21, 10), 11), 11)


def test_a_split_of_unknown_length_gets_computed_sizes():
    model = parse("g (float[N] x) => (float[A] a, float[B] b) { a, b = Split<num_outputs = 2>(x) }")
    assert_fits(lowered(model, 13), 13)


def test_a_zero_in_a_computed_shape_stays_a_zero():
    model = parse("g (float[N,M] x, int64[3] s) => (float[A,B,C] y) { y = Reshape<allowzero = 1>(x, s) }")
    shapes = {(2, 3): (3, 1, 2), (4, 0): (0, 5, 0), (0, 2): (7, 0, 3), (2, 2): (1, -1, 2)}
    feeds = [{"x": np.random.default_rng(0).random(old, np.float32), "s": np.array(new)} for old, new in shapes.items()]
    assert_fits(lowered(model, 11, feeds=feeds), 11)


def test_older_opsets_than_11_are_reached_where_the_ops_allow():
    model = parse("""g (float[N,6] x, int64[2] i) => (float[N,1] y) <int64[1] a = {1}, int64[1] b = {5},
        int64[1] last = {-1}, float low = {-0.5}> {
        s = Slice(x, a, b, last)  c = Clip(s, low)  g = Gather<axis = -1>(c, i)  y = ReduceSum(g, last) }""")
    feeds = [{"x": np.arange(-4, 8, dtype=np.float32).reshape(2, 6), "i": np.array([-1, 0])}]
    assert_fits(lowered(model, 9, 4, feeds), 9, 4)


REFUSED = {
    "linear sampling at half_pixel": (
        10,
        """g (float[1,2,H,W] x) => (float[1,2,P,Q] y) <float[4] s = {1, 1, 2, 2}> {
        r = Relu(x)  [culprit] y = Resize<mode = "linear">(r, "", s) }""",
    ),
    "antialias": (
        13,
        """g (float[1,1,4,4] x) => (float[1,1,2,2] y) <float[4] s = {1, 1, 0.5, 0.5}> {
        r = Relu(x)  [culprit] y = Resize<mode = "linear", antialias = 1>(r, "", s) }""",
    ),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_one_node_keeps_the_whole_opset_and_is_named(reason):
    opset, text = REFUSED[reason]
    result = lowered(parse(text, 19), opset)
    assert result.model.opset_import[0].version == 19
    assert [reason in row.reason for row in result.report.target.unsupported if row.node == "culprit"] == [True]


FUNCTIONS = """<ir_version: 9, opset_import: ["" : 19, "local" : 1]>
    g (float[N,6] x) => (float[N,6] y, float[N,6] z, float[N,6] t) {
        y = local.Leak(x)  z = local.Leak<slope = 0.6>(x)  t = local.Squash(x) }
    <domain: "local", opset_import: ["" : 19]>
    Leak <slope: float = 0.3> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) }
    <domain: "local", opset_import: ["" : 19]>
    Squash (v) => (w) { w = Tanh(v) }"""


def test_functions_are_inlined_where_the_ir_version_has_none():
    result = lowered(parse(FUNCTIONS), 13, 7)
    assert_fits(result, 13, 7)
    assert not result.model.functions


def test_only_the_function_with_a_default_is_inlined_for_ir_version_8():
    result = lowered(parse(FUNCTIONS), 17, 8)
    assert_fits(result, 17, 8)
    assert [(f.name, f.opset_import[0].version) for f in result.model.functions] == [("Squash", 17)]


def test_notes_that_the_ir_version_lacks_are_dropped():
    model = parse("g (float[N] x) => (float[N] y) { y = Tanh(x) }", 13, 10)
    for record in (model, model.graph, model.graph.node[0], model.graph.input[0], model.graph.output[0]):
        record.metadata_props.add(key="note", value="from the exporter")
    result = lowered(model, 13, 8)
    assert_fits(result, 13, 8)
    assert result.model.SerializeToString().count(b"from the exporter") == 1


def test_a_newer_dtype_keeps_the_ir_version():
    model = parse("g (float[N] x) => (float[N] y) { [culprit] n = Cast<to = 17>(x)  y = Cast<to = 1>(n) }", 19)
    result = lowered(model, 19, 8)
    assert result.model.ir_version == 9
    assert result.report.target.unsupported[0].reason == "the dtype float8_e4m3fn needs IR version 9"


def test_the_classical_ml_domain_follows_the_opset():
    model = parse("""<ir_version: 9, opset_import: ["" : 20, "ai.onnx.ml" : 4]> g (int64[N] x) => (float[N] y) {
        y = ai.onnx.ml.LabelEncoder<keys_tensor = int64[1] {1}, values_tensor = float[1] {2.5},
            default_tensor = float[1] {7}>(x) }""")
    assert [entry.version for entry in lowered(model, 13).model.opset_import] == [13, 2]


def test_a_change_that_nobody_reviewed_is_refused(monkeypatch):
    monkeypatch.setattr("graphmill.engine.rules.opsets.stepping.COMPATIBLE", COMPATIBLE - {("Tanh", 13)})
    result = lowered(parse("g (float[N] x) => (float[N] y) { y = Tanh(x) }"), 11)
    assert "Tanh changed in opset 13" in result.report.target.unsupported[0].reason


def test_every_change_since_opset_11_is_reviewed():
    changes = {
        (schema.name, schema.since_version)
        for schema in defs.get_all_schemas_with_history()
        if not schema.domain and schema.since_version > 11 and defs.has(schema.name, schema.since_version - 1)
    }
    # The older GroupNormalization is deprecated, and a lowering replaces the op instead.
    assert changes - COMPATIBLE - set(CONVERSIONS) == {("GroupNormalization", 21)}


@pytest.mark.parametrize("opset", OPSETS)
def test_a_sample_of_the_node_suite_is_right_or_refused(opset):
    cases = random.Random(opset).sample(suite_cases(), 50)
    outcomes = {case.name: outcome_of(case, opset) for case in cases}
    assert [name for name, outcome in outcomes.items() if outcome == "wrong"] == []
    assert list(outcomes.values()).count("right") >= 10
