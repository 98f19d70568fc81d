"""Partition jobs on ONNX models."""

import numpy as np
import onnx
import onnx.inliner
import pytest

from graphmill.engine.errors import InvalidSpecError
from tests.support.partitions import assert_faithful, engines, layout, partitioned
from tests.support.rewriting import parse

DIAMOND = """g (float[N,4] x) => (float[N,4] y) <float[4] w = {1,2,3,4}, float[4] v = {4,3,2,1}> {
  [a] a = Mul(x, w)
  [b] b = Sin(a)
  [c] c = Add(a, v)
  [d] d = Mul(b, w)
  [e] y = Sum(c, d, a)
}"""
BRANCHES = """g (float[N,4] x, bool flag) => (float[N,4] y) <float two = {2}> {
  [a] a = Relu(x)
  [if] r = If(flag) <
    then_branch = t () => (float[N,4] p) { [sine] p = Sin(a) },
    else_branch = e () => (float[N,4] q) { q = Mul(a, two) }>
  [b] y = Relu(r)
}"""
CPU = {"name": "cpu"}


def faithful(text, options, folder, **spec):
    model = parse(text) if isinstance(text, str) else text
    report = partitioned(model, options, folder, **spec)
    assert report.verification.status == "passed"
    assert_faithful(model, report, folder)
    return report


def part(report, number, folder):
    return onnx.load(folder / report.clusters[number].file)


def test_a_path_out_and_back_forces_a_cut_and_is_explained(tmp_path):
    report = faithful(DIAMOND, engines("Mul", "Add", "Sum"), tmp_path, sample_shapes={"x": [10, 4]})
    assert layout(report) == [("npu", ["a"]), ("cpu", ["b"]), ("npu", ["c", "d", "e"])]
    assert [(e.source, e.target, e.tensors, e.bytes) for e in report.edges] == [
        (0, 1, ["a"], 160),
        (0, 2, ["a"], 160),
        (1, 2, ["b"], 160),
    ]
    assert (report.crossing_bytes_unrefined, report.crossing_bytes) == (640, 480)
    assert report.reasons == {"b": "npu does not run Sin"}
    assert [(step.kind, step.first) for step in report.forcing_path] == [("npu", "a"), ("cpu", "b"), ("npu", "d")]
    assert [(saving.op, saving.nodes, saving.parts_saved) for saving in report.unsupported_ops] == [("Sin", 1, 2)]


def test_a_part_has_its_own_weights_and_each_tensor_enters_once(tmp_path):
    report = faithful(DIAMOND, engines("Mul", "Add", "Sum"), tmp_path)
    weights = [[tensor.name for tensor in part(report, n, tmp_path).graph.initializer] for n in range(3)]
    assert weights == [["w"], [], ["w", "v"]]
    assert [cluster.weight_bytes for cluster in report.clusters] == [16, 0, 32]
    inputs = part(report, 2, tmp_path).graph.input
    assert [onnx.helper.printable_value_info(info) for info in inputs] == ["%a[FLOAT, Nx4]", "%b[FLOAT, Nx4]"]


@pytest.mark.parametrize("text", [DIAMOND, BRANCHES])
def test_inlining_the_calls_gives_the_same_graph(text, tmp_path):
    def expressions(graph, outer):
        """Each output as a tree of ops over inputs and weights, whatever the inner names."""
        known = outer | {info.name: info.name for info in graph.input} | {t.name: str(t) for t in graph.initializer}
        for node in graph.node:
            attrs = [expressions(a.g, known) if a.HasField("g") else str(a) for a in node.attribute]
            inputs = [known[name] for name in node.input]
            known |= {name: (node.op_type, attrs, inputs, port) for port, name in enumerate(node.output)}
        return len(graph.node), [known[info.name] for info in graph.output]

    report = partitioned(text, engines("Mul", "Relu"), tmp_path)
    calls = onnx.load(tmp_path / "partitioned.onnx")
    assert [node.name for node in calls.graph.node] == [cluster.call for cluster in report.clusters]
    assert len(calls.functions) == len(report.clusters) >= 3
    assert expressions(onnx.inliner.inline_local_functions(calls).graph, {}) == expressions(parse(text).graph, {})


def test_the_graph_of_calls_can_be_partitioned_again(tmp_path):
    partitioned(DIAMOND, engines("Mul"), tmp_path)
    (again := tmp_path / "again").mkdir()
    report = faithful(onnx.load(tmp_path / "partitioned.onnx"), engines("Mul", "Add", "Sum"), again)
    assert [cluster.kind for cluster in report.clusters] == ["npu", "cpu", "npu"]


def test_a_large_weight_that_parts_share_is_stored_once_in_the_graph_of_calls(tmp_path):
    model = parse("g (float[50000] x) => (float[50000] y) { a = Mul(x, w) b = Sin(a) y = Mul(b, w) }")
    weight = onnx.numpy_helper.from_array(np.linspace(0, 1, 50000, dtype="float32"))
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=weight))
    faithful(model, engines("Mul"), tmp_path)
    assert (tmp_path / "partitioned.onnx").stat().st_size < 210_000


def test_control_flow_is_taken_only_with_its_whole_body(tmp_path):
    report = faithful(BRANCHES, engines("Relu", "If", "Mul"), tmp_path)
    assert layout(report) == [("npu", ["a"]), ("cpu", ["if"]), ("npu", ["b"])]
    assert report.clusters[1].inputs == ["flag", "a"]
    assert report.reasons == {"if": "its body holds 'sine': npu does not run Sin"}
    assert [(saving.op, saving.parts_saved) for saving in report.unsupported_ops] == [("Sin", 2)]
    assert len(partitioned(BRANCHES, engines("Relu", "If", "Mul", "Sin"), tmp_path).clusters) == 1


MIXED = """g (float[2,3] x, float[N] z) => (int32[1,2,3] y, float[N] w) <int64[1] axes = {0}> {
  [enc_relu] a = Relu(x)
  [enc_grow] b = Unsqueeze(a, axes)
  [cast] y = Cast<to=6>(b)
  [other] w = Relu(z)
}"""


@pytest.mark.parametrize(
    ("conditions", "reasons"),
    [
        ({"dtypes": ["float32"]}, {"cast": "npu does not take int32 ('y')"}),
        ({"max_rank": 2}, dict.fromkeys(["enc_grow", "cast"], "npu does not take rank 3 ('b')")),
        ({"static_shapes": True}, {"other": "'z' has the dynamic shape [N]"}),
        ({"exclude_ops": ["Cast"]}, {"cast": "npu does not run Cast"}),
        ({"nodes": ["enc_*", "c?st"]}, {"other": "its name does not match `nodes` of npu"}),
        ({"exclude_nodes": ["*grow"]}, {"enc_grow": "its name matches `exclude_nodes` of npu"}),
    ],
)
def test_each_condition_keeps_nodes_off_an_engine(conditions, reasons, tmp_path):
    report = faithful(MIXED, {"engines": [{"name": "npu", **conditions}, CPU]}, tmp_path)
    assert report.reasons == reasons
    assert {node for cluster in report.clusters if cluster.kind == "cpu" for node in cluster.nodes} == set(reasons)


def test_a_part_has_only_the_functions_and_opsets_that_it_needs(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 18, "local" : 1, "com.microsoft" : 1]>
    g (float[N] x) => (float[N] y) { [a] a = local.Outer(x) [b] b = com.microsoft.Gelu(a) [c] y = local.Relu(b) }
    <domain: "local", opset_import: ["local" : 1]> Outer (v) => (w) { w = local.Inner(v) }
    <domain: "local", opset_import: ["" : 18]> Inner (v) => (w) { w = Neg(v) }
    <domain: "local", opset_import: ["" : 18]> Relu (v) => (w) { w = Sin(v) }"""
    options = {"engines": [{"name": "npu", "ops": ["Neg", "Relu"]}, {"name": "dsp", "ops": ["local.Relu"]}, CPU]}
    report = faithful(text, options, tmp_path)
    assert layout(report) == [("npu", ["a"]), ("cpu", ["b"]), ("dsp", ["c"])]
    assert report.reasons["c"] == "npu does not run Sin, which the function local.Relu uses"
    parts = [part(report, number, tmp_path) for number in range(3)]
    assert [[function.name for function in model.functions] for model in parts] == [["Outer", "Inner"], [], ["Relu"]]
    assert [[entry.domain for entry in model.opset_import][1:] for model in parts] == [
        ["local"],
        ["com.microsoft"],
        ["local"],
    ]


def test_a_stale_size_never_reaches_a_boundary(tmp_path):
    text = """g (float[N,4] x) => (int64[2,M] y) <float[1,4] a, int64[2,3] b> {
      a = Relu(x) b = NonZero(a) y = Neg(b) }"""
    report = partitioned(text, engines("NonZero"), tmp_path)
    graph = part(report, 1, tmp_path).graph
    assert list(map(onnx.helper.printable_value_info, (*graph.input, *graph.output))) == [
        "%a[FLOAT, Nx4]",
        "%b[INT64, 2x?]",
    ]
    assert (report.unsized_tensors, report.verification.status) == (0, "passed")  # a run has shown the size


def test_a_sequence_crosses(tmp_path):
    text = "g (float[N,4] x) => (float[N,4] y) { s = SplitToSequence<axis=1>(x) y = ConcatFromSequence<axis=1>(s) }"
    report = faithful(text, engines("SplitToSequence"), tmp_path)
    assert part(report, 1, tmp_path).graph.input[0].type.sequence_type.elem_type.tensor_type.elem_type == 1


def test_a_tensor_of_unknown_rank_is_not_cut(tmp_path):
    text = """g (float[N,M] x) => (float y) {
      [a] a = Relu(x) [b] b = Squeeze(a) [c] c = Relu(b) [d] d = Size(c) [e] y = Cast<to=1>(d) }"""
    report = faithful(text, engines("Relu", "Cast"), tmp_path)
    assert layout(report) == [("npu", ["a"]), ("cpu", ["b", "c", "d"]), ("npu", ["e"])]
    assert "as 'b' has no known dtype and rank" in report.reasons["c"]
    with pytest.raises(InvalidSpecError, match="only 5 computing nodes, in 3 groups"):
        partitioned(text, {"by": "stages", "count": 4}, tmp_path)


def test_an_op_that_nothing_knows_is_cut_by_its_annotation(tmp_path):
    text = """<ir_version: 8, opset_import: ["" : 18, "acme" : 1]>
    g (float[2,4] x) => (float[2,4] y) <float[2,4] b> { a = Relu(x) b = acme.Magic(a) c = Sin(b) y = Relu(c) }"""
    report = partitioned(text, engines("Relu"), tmp_path)
    assert [cluster.outputs for cluster in report.clusters] == [["a"], ["c"], ["y"]]
    assert report.verification.status == "skipped"
    for cluster in report.clusters:
        onnx.checker.check_model(tmp_path / cluster.file)
    assert [cluster.kind for cluster in partitioned(text, {"by": "shape"}, tmp_path).clusters] == ["static"]


@pytest.mark.parametrize(
    "text",
    [
        "g (float[2] x) => (float[2] y) { y = Constant<value_floats=[1.0, 2.0]>() }",
        "g (float[2] x) => (float[2] x, float[2] w, float[2] y) <float[2] w = {1, 2}> { y = Sin(x) }",
        'g (float[2] x) => (string s, float[2] y) { s = Constant<value_string="a">() y = Sin(x) }',
        "g (float[2] x) => (float[2] y) { y = Relu(x) unread = Sin(y) }",
        "g (float[2] x) => (float[2] y, float[2] w) <float[2] w = {1, 2}> { y = Relu(x) unread = Sin(y) }",
    ],
)
def test_outputs_that_no_node_computes_and_nodes_that_no_output_needs(text, tmp_path):
    faithful(text, engines("Relu"), tmp_path)


def test_the_ranking_puts_first_what_saves_most(tmp_path):
    ops = ["Relu", "Sin", "Relu", "Sin", "Relu", "Cos", "Relu", "Tan", "Exp", "Tan"]
    steps = " ".join(f"t{n + 1} = {op}(t{n})" for n, op in enumerate(ops))
    report = partitioned(f"g (float[2] t0) => (float[2] t10) {{ {steps} }}", engines("Relu"), tmp_path, verify=False)
    assert [(s.op, s.parts_saved) for s in report.unsupported_ops] == [("Sin", 4), ("Cos", 2), ("Tan", -1), ("Exp", -2)]


def test_two_paths_explain_a_count_that_one_cannot(tmp_path):
    text = "g (float[2] x) => (float[2] y, float[2] z) { a = Relu(x) y = Sin(a) b = Sin(x) z = Relu(b) }"
    report = faithful(text, engines("Relu"), tmp_path)
    assert len(report.clusters) == report.lower_bound == 3
    assert [[step.kind for step in path] for path in (report.forcing_path, report.rival_path)] == [
        ["npu", "cpu"],
        ["cpu", "npu"],
    ]


def test_min_nodes_hands_islands_back_if_the_fallback_takes_them(tmp_path):
    options = engines("Mul", "Add", "Sum") | {"min_nodes": 3}
    text = DIAMOND.replace("Add(a, v)", "Add(b, v)")
    report = faithful(text, options, tmp_path)
    assert layout(report) == [("cpu", ["a", "b"]), ("npu", ["c", "d", "e"])]
    assert report.reasons["a"] == "its npu part had fewer than 3 nodes (`min_nodes`)"
    options["engines"][1] = {"name": "cpu", "ops": ["Sin"]}
    assert len(faithful(text, options, tmp_path).clusters) == 3


def test_a_cap_splits_an_engine_and_counts_a_shared_weight_once(tmp_path):
    report = faithful(DIAMOND, {"engines": [{"name": "npu", "max_weight_bytes": 16}]}, tmp_path)
    assert [cluster.weight_bytes for cluster in report.clusters] == [16, 16]
    assert report.lower_bound == 2


SHAPES = """g (float[4] x) => (float y) {
  [a] a = Relu(x) [b] b = Sin(a) [c] c = Cos(b) [d] d = Relu(c)
  [e] e = NonZero(d) [f] f = Size(e) [g] g = Cast<to=1>(f) [h] y = Sin(g) }"""


def test_by_shape_small_static_clusters_join_the_dynamic_ones(tmp_path):
    report = faithful(SHAPES, {"by": "shape"}, tmp_path)
    assert layout(report) == [("static", list("abcd")), ("dynamic", list("efgh"))]
    assert report.reasons["e"] == "'e' has the dynamic shape [1, ?]"
    assert layout(faithful(SHAPES, {"by": "shape", "min_nodes": 1}, tmp_path))[2] == ("static", ["g", "h"])


def test_by_shape_a_static_graph_is_one_part_however_small(tmp_path):
    text = "g (float[N] x) => (float[N] y) { [a] y = Relu(x) }"
    assert layout(partitioned(text, {"by": "shape"}, tmp_path)) == [("dynamic", ["a"])]
    assert layout(partitioned(text, {"by": "shape"}, tmp_path, input_shapes={"x": [3]})) == [("static", ["a"])]


def test_by_shape_a_dynamic_body_makes_its_owner_dynamic(tmp_path):
    text = """g (float[4] x, bool flag) => (int64 y) { [if] y = If(flag) <
      then_branch = t () => (int64 p) { n = NonZero(x) p = Size(n) },
      else_branch = e () => (int64 q) { q = Size(x) }> }"""
    assert layout(faithful(text, {"by": "shape"}, tmp_path)) == [("dynamic", ["if"])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engines": [{"name": "npu", "ops": ["Mul"]}]}, r"no engine takes node 'b' \(Sin\): npu does not run Sin"),
        (engines("Add", max_weight_bytes=15), r"node 'c' \(Add\) needs 16 bytes .* a part of npu only 15"),
        ({"by": "stages", "count": 2, "max_weight_bytes": 15}, r"node 'a' \(Mul\) needs 16 bytes .* a stage only 15"),
        ({"by": "stages", "count": 1, "max_weight_bytes": 16}, "32 bytes of weights into 1 stages of 16"),
        ({"by": "stages", "count": 6}, "6 stages were asked for, but the graph has only 5 computing nodes"),
        ({"by": "stages"}, "needs a `count`"),
        ({}, "needs `engines`"),
        ({"engines": [CPU, CPU]}, "two engines are named 'cpu'"),
        ({"engines": [CPU], "count": 2}, "`count` does not apply"),
        ({"engines": [{"name": "npu", "op": []}]}, "spec.partition.engines.0.op: unknown key"),
        ({"engines": [{"name": "npu", "dtypes": ["fp32"]}, CPU]}, "'fp32' is not a dtype.*float32"),
    ],
)
def test_what_cannot_be_done_names_its_cause(options, message, tmp_path):
    with pytest.raises(InvalidSpecError, match=message):
        partitioned(DIAMOND, options, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["input"]
