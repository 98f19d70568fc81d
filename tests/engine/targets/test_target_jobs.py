"""Jobs with a target: what the rules may make, what the report says, and how a partition uses the target."""

import onnx
import pytest

import graphmill
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.passes import lowering, register, rule
from graphmill.engine.spec import parse_spec
from graphmill.engine.targets.catalog import built_in_targets, resolve_target
from tests.support import judge
from tests.support.rewriting import parse, run_spec

LINEAR = """g (float[2,2] x) => (float[2,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {5, 6}> {
    p = MatMul(x, w)  y = Add(p, b)
}"""
LAYER_NORM = """g (float[2,4] x) => (float[2,4] y) <float two = {2}, float e = {1e-5}, float[4] s = {1, 2, 3, 4}> {
    m = ReduceMean<axes=[-1]>(x)  d = Sub(x, m)  q = Pow(d, two)  v = ReduceMean<axes=[-1]>(q)
    w = Add(v, e)  r = Sqrt(w)  n = Div(d, r)  y = Mul(n, s)
}"""


def run(text, opset=18, **spec):
    result = run_spec(parse(text, opset), {"verify": False} | spec)
    assert (result.report.optimize.failed_rules, result.report.optimize.looping_rules) == ({}, [])
    return result


def reasons(result):
    return [(row.op, row.reason, row.help) for row in result.report.target.unsupported]


@pytest.mark.parametrize("where", ["target", "partition"])
def test_no_rule_makes_an_op_that_is_lacking(where):
    npu = {"name": "npu", "ops": ["MatMul", "Add"]}
    assert run(LINEAR).ops == ["Gemm"]
    assert run(LINEAR, **{where: npu if where == "target" else {"engines": [npu]}}).ops == ["MatMul", "Add"]


def test_a_node_that_did_not_fit_may_be_rebuilt():
    text = "g (float[2,3,4] x) => (float[4,2,3] y) { t = Transpose<perm=[1,0,2]>(x)  y = Transpose<perm=[2,1,0]>(t) }"
    assert run(text, partition={"engines": [{"name": "npu", "ops": []}, {"name": "cpu"}]}).ops == ["Transpose"]


def test_a_no_op_stays_if_the_output_would_need_an_identity_in_its_place():
    text = "g (float[2] x) => (float[2] y) <float one = {1}> { y = Mul(x, one) }"
    assert run(text, target={"ops": ["Mul"]}).ops == ["Mul"]


@pytest.mark.parametrize(("target", "op"), [({}, "Gelu"), ("onnxruntime", "FastGelu")])
def test_a_contrib_op_is_made_only_for_a_target_that_lists_it(target, op):
    @rule("Gelu")
    def to_contrib(node, rewrite):
        return rewrite.op("com.microsoft.FastGelu", node.inputs[0])

    with register(to_contrib):
        assert run('g (float[2] x) => (float[2] y) { y = Gelu<approximate="tanh">(x) }', 20, target=target).ops == [op]


@pytest.mark.parametrize(("limit", "opset", "fits"), [(None, 17, True), (18, 17, True), (16, 13, False)])
def test_the_opset_is_raised_where_only_the_fused_op_fits(limit, opset, fits):
    result = run(LAYER_NORM, 13, target={"ops": ["LayerNormalization"], "opset": limit}, verify=True)
    assert (result.model.opset_import[0].version, result.report.target.fits) == (opset, fits)
    assert result.report.verification.status == "passed"


@pytest.mark.parametrize(("body", "fused"), [("s = Softplus(x)  g = Tanh(s)", "Mish"), ("g = Sigmoid(x)", "Swish")])
def test_an_activation_is_fused_for_a_target_that_lacks_its_parts(body, fused):
    text = f"g (float[8] x) => (float[8] y) {{ {body}  y = Mul(x, g) }}"
    result = run(text, 13, target={"ops": [fused, "Mul"]}, verify=True)
    assert (result.ops, result.report.verification.status) == ([fused], "passed")
    assert fused not in run(text, 24, target="onnxruntime").ops


def test_the_opset_is_kept_where_the_parts_fit():
    result = run(LAYER_NORM, 13, target="coreml")
    assert (result.model.opset_import[0].version, result.report.target.fits) == (13, True)


def test_the_report_says_what_would_help():
    text = "g (int64[batch] x) => (float[batch] y) { y = Cast<to=1>(x) }"
    ((op, reason, help),) = reasons(run(text, target={"dtypes": ["float32", "int32"], "static_shapes": True}))
    assert (op, reason) == ("Cast", "target does not take int64 ('x'); 'x' has the dynamic shape [batch]")
    assert help == "change the type of 'x' with `io_types`; pin `batch` with `dims`"


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        ({"attributes": {"axis": [-1], "largest": [1], "k": {"max": 2}}, "constant_inputs": [1], "ranks": [2]}, None),
        ({"attributes": {"axis": [0]}}, "with `axis` 0, not 1"),
        ({"attributes": {"largest": [0]}}, "with `largest` 0, not 1"),
        ({"attributes": {"k": {"max": 1}}}, "with `k` at most 1, not [2]"),
        ({"constant_inputs": [0]}, "with a constant as input 0"),
        ({"ranks": [3, 4]}, "at rank 3 or 4"),
        ({"dtypes": ["int32"]}, "on int32"),
        ({"max_inputs": 1}, "with up to 1 inputs"),
        ({"max_outputs": 1}, "with up to 1 outputs"),
    ],
)
def test_limits_hold_for_the_report_and_the_partition_alike(limits, reason):
    text = "g (float[2,3] x) => (float[2,2] y, int64[2,2] i) <int64[1] k = {2}> { y, i = TopK<axis=1>(x, k) }"
    result = run(text, target={"limits": {"TopK": limits}}, partition={}, optimize={"skip": ["lower_extremes"]})
    assert reasons(result) == ([("TopK", f"target runs TopK only {reason}", None)] if reason else [])
    assert [part.kind for part in result.report.partition.clusters] == ["cpu" if reason else "target"]


def test_an_op_that_the_opset_lacks_is_named():
    text = "g (float[1,1,2,2] x, float[1,2,2,2] at) => (float[1,1,2,2] y) { y = GridSample(x, at) }"
    assert reasons(run(text, 16, target={"opset": 13})) == [
        ("GridSample", "opset 13 has no GridSample", None),
        ("", "the model has opset 16, and target reads up to 13", None),
    ]


def test_an_unknown_op_name_warns_with_the_nearest():
    (warning,) = run(LINEAR, target={"ops": ["Matmul", "Add", "Gemm", "vendor.Own"]}).report.warnings
    assert warning.code == "unknown_op"
    assert warning.message == "target names 'Matmul', which is not an ONNX op; did you mean 'MatMul'?"


@pytest.mark.parametrize("restriction", [{"exclude_ops": ["Matmul"]}, {"limits": {"Matmul": {"ranks": [4]}}}])
def test_a_misspelt_restriction_is_refused_because_the_model_would_seem_to_fit(restriction):
    for spec in (
        {"target": restriction},
        {"partition": {"engines": [{"name": "npu", **restriction}, {"name": "cpu"}]}},
    ):
        with pytest.raises(InvalidSpecError, match="did you mean 'MatMul'"):
            run(LINEAR, **spec)


def test_an_extended_target_survives_being_stored():
    spec = parse_spec({"target": {"extends": "qnn", "exclude_ops": ["Exp"], "extra_ops": ["Erf"], "max_rank": 5}})
    target = resolve_target(parse_spec(spec.model_dump_json()).target)
    assert (target.name, target.static_shapes, target.max_rank, target.exclude_ops) == ("qnn", True, 5, ["Exp"])
    assert {"Conv", "Erf"} < set(target.ops)
    assert not resolve_target(parse_spec({"target": {"extends": "qnn", "static_shapes": False}}).target).static_shapes


def test_an_option_for_a_provider_does_not_let_the_cpu_answer_for_it():
    target = {"extends": "coreml", "runtime_options": {"provider_options": {"MLComputeUnits": "CPUAndGPU"}}}
    options = resolve_target(parse_spec({"target": target}).target).runtime_options
    assert options == {"provider": "CoreMLExecutionProvider", **target["runtime_options"]}


def test_another_runtime_does_not_get_the_options_of_the_extended_target():
    assert resolve_target(parse_spec({"target": {"extends": "coreml", "runtime": None}}).target).runtime_options == {}


def test_an_unknown_target_is_refused_with_the_nearest():
    with pytest.raises(InvalidSpecError, match="no built-in target 'CoreML' \\(did you mean 'coreml'"):
        run(LINEAR, target="CoreML")


@pytest.mark.parametrize("name", built_in_targets())
def test_a_built_in_target_takes_a_linear_layer_and_only_onnxruntime_has_contrib_ops(name):
    assert run(LINEAR, target=name).report.target.fits
    assert any("." in op for op in built_in_targets()[name].conditions.ops) == (name == "onnxruntime")


@lowering("Neg")
def neg_by_subtraction(node, rewrite):
    return rewrite.op("Sub", rewrite.constant(0, "float32"), node.inputs[0])


@pytest.mark.parametrize(("last", "parts"), [("Tan", [("cpu", 3)]), ("Relu", [("cpu", 1), ("npu", 2)])])
def test_lowering_does_not_cut_a_part_of_the_fallback_engine_in_two(last, parts):
    text = f"g (float[2] x) => (float[2] y) {{ a = Tan(x)  b = Neg(a)  y = {last}(b) }}"
    with register(neg_by_subtraction):
        result = run(text, target={"name": "npu", "ops": ["Sub", "Relu"]}, partition={"engines": [{"name": "cpu"}]})
    assert [(part.kind, len(part.nodes)) for part in result.report.partition.clusters] == parts


def test_a_part_gets_the_targets_opset_although_a_fallback_node_needs_a_newer_one(tmp_path):
    text = """g (float[1,4] x, float[1,2,2,2] at) => (float[1,1,2,2] y) <int64[4] shape = {1, 1, 2, 2}> {
        image = Reshape<allowzero=1>(x, shape)  y = GridSample(image, at)
    }"""
    onnx.save(parse(text, 16), tmp_path / "in.onnx")
    report = graphmill.run(tmp_path / "in.onnx", {"target": {"opset": 13}, "partition": {}}, tmp_path)
    parts = [(c.kind, onnx.load(tmp_path / c.file).opset_import[0].version) for c in report.partition.clusters]
    assert (parts, report.partition.verification.status) == ([("target", 13), ("cpu", 16)], "passed")


def test_a_form_that_the_opset_lacks_is_named():
    text = "g (float[2,3] x, int64[1] axes) => (float[a,b] y) { y = ReduceMax(x, axes) }"
    (op, reason, _), whole = reasons(run(text, 18, target={"opset": 13}))
    assert (op, "axes" in reason, whole[0]) == ("ReduceMax", True, "")


def test_a_region_above_the_rank_is_lowered_only_if_fewer_nodes_are_left():
    target = {"max_rank": 4}
    enclosed = "g (float[1,1,2,2,2] x) => (float[1,1,2,2,2] y) { a = Conv(x, x)  b = Relu(a)  y = Conv(x, b) }"
    assert run(enclosed, target=target).ops == ["Conv", "Relu", "Conv"]
    whole = """g (float[4,6] x) => (float[6,4] y) <int64[5] high = {2, 2, 1, 2, 3}, int64[2] low = {6, 4}> {
        r = Reshape(x, high)  a = Softmax(r)  b = Relu(a)  y = Reshape(b, low)
    }"""
    result = run(whole, target=target, verify=True)
    assert (result.report.target.fits, result.report.verification.status) == (True, "passed")


def test_a_lowered_weight_stays_within_the_size_budget():
    text = "g (float[2,64] x) => (float[2,64] y) <int64 axis = {1}> { y = CumSum(x, axis) }"
    target = {"ops": ["MatMul"], "approximate": True}
    assert run(text, target=target).ops == ["MatMul"]
    ((op, _, help),) = reasons(run(text, target=target, optimize={"size_budget": 1000}))
    assert (op, help) == ("CumSum", "raise `optimize.size_budget`")


def test_nodes_in_subgraphs_are_lowered_and_reported():
    text = """g (bool c, float[2] x) => (float[2] y) { y = If(c) <
        then_branch = a () => (float[2] p) { p = Neg(x) }, else_branch = b () => (float[2] q) { q = Tan(x) }
    > }"""
    assert [op for op, *_ in reasons(run(text, target={"ops": ["If", "Mul"]}))] == ["Tan"]


def test_equal_outputs_do_not_keep_other_equal_nodes_from_merging():
    text = """g (float[2] x) => (float[2] y, float[2] z) {
        a = Exp(x)  b = Exp(x)  s = Sub(a, x)  t = Sub(b, x)  y = Mul(s, t)  z = Mul(s, t)
    }"""
    assert run(text, target={"ops": ["Exp", "Sub", "Mul"]}).ops == ["Exp", "Sub", "Mul", "Mul"]


STRIDED = "g (float[1,1,8] x, float[1,1,5] w) => (float[1,1,2] y) { y = Conv<strides=[3]>(x, w) }"


@pytest.mark.parametrize("where", ["target", "partition"])
def test_a_limit_on_an_attribute_that_the_op_lacks_is_refused(where):
    npu = {"name": "npu", "limits": {"Conv": {"attributes": {"stride": {"max": 2}}}}}
    with pytest.raises(InvalidSpecError, match=f"{where}: .*Conv has no such attribute; did you mean 'strides'"):
        run(STRIDED, **{where: npu if where == "target" else {"engines": [npu]}})


def test_a_limit_on_an_input_that_the_op_lacks_is_refused():
    with pytest.raises(InvalidSpecError, match=r"limits input 3, but those of Conv are 0 \(X\), 1 \(W\), 2 \(B\)"):
        run(STRIDED, target={"limits": {"Conv": {"constant_inputs": [2, 3]}}})
    assert run(STRIDED, target={"limits": {"Concat": {"constant_inputs": [3]}}}).report.target.fits


@pytest.mark.parametrize(("largest", "fits"), [(3, False), (5, True)])
def test_a_kernel_shape_that_only_the_weights_give_is_limited_too(largest, fits):
    limits = {"Conv": {"attributes": {"kernel_shape": {"max": largest}}}}
    assert run(STRIDED, target={"limits": limits}).report.target.fits == fits


@pytest.mark.parametrize(
    ("node", "dtype", "casts"), [("Max(x, z)", "float16", 0), ("Where(m, x, z)", "int16", 3), ("Max(x, z)", "int64", 0)]
)
def test_onnx_runtime_gets_casts_only_where_it_has_no_kernel(node, dtype, casts):
    result = run(f"g (bool[2] m, {dtype}[2] x, {dtype}[2] z) => ({dtype}[2] y) {{ y = {node} }}", target="onnxruntime")
    assert (result.ops.count("Cast"), result.report.target.fits) == (casts, True)
    judge.session(result.model)


def test_a_missing_kernel_does_not_fit_onnx_runtime():
    result = run("g (uint64[N] x) => (uint64[1] y) { y = ReduceProd(x) }", target="onnxruntime")
    assert reasons(result) == [("ReduceProd", "onnxruntime has no kernel for ReduceProd of uint64", None)]


@pytest.mark.parametrize(
    ("given", "stored", "fits"), [("", "<float[2] s = {1, 2}>", True), (", float[2] s", "", False)]
)
def test_the_constant_scales_of_a_resize_need_no_float32(given, stored, fits):
    text = f'g (float16[1,2] x {given}) => (float16[1,4] y) {stored} {{ y = Resize(x, "", s) }}'
    assert run(text, target={"dtypes": ["float16"]}).report.target.fits == fits
