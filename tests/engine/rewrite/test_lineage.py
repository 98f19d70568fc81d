import re

import onnx
import pytest

from graphmill.demo import example_model
from graphmill.engine.report import Report
from tests.support import judge, stateful
from tests.support.rewriting import parse, run_spec
from tests.test_traps import TRAPS as ALL_TRAPS

BRANCHES = """g (float[2] x) => (float[2] y) <bool yes = {1}> {
    [choice] y = If(yes) <
        then_branch = a () => (float[2] p) { [sin] s = Sin(x)  [exp] p = Exp(s) },
        else_branch = b () => (float[2] q) { [cos] q = Cos(x) }>
}"""

FLATTENING = """g (float[N,2,3] x) => (float[?,?] y) <int64[1] first = {0}, int64[1] six = {6}> {
    [shape] s = Shape(x)  [rows] n = Gather(s, first)  [join] to = Concat<axis=0>(n, six)
    [relu] r = Relu(x)  [flatten] y = Reshape(r, to)
}"""
# Random values differ between two runs, and ONNX Runtime cannot return bfloat16.
TRAPS = [path for path in ALL_TRAPS if not re.search("random|bfloat16", path.read_text(), re.IGNORECASE)]


def values_of(model, feeds):
    """Returns the values in each run: those of each node of the main graph, and those of each tensor."""
    exposed = onnx.ModelProto.FromString(model.SerializeToString())
    names = [name for node in model.graph.node for name in node.output if name]
    listed = {output.name for output in model.graph.output}
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in listed)
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    session, runs = judge.session(exposed), []
    for feed in feeds:
        tensors = stored | feed | dict(zip(names, session.run(names, feed) if names else (), strict=True))
        runs.append(
            ({node.name: [tensors[name] for name in node.output if name] for node in model.graph.node}, tensors)
        )
    return runs


def false_heirs(original, result, feeds):
    """Returns the nodes whose claimed heirs do not give their values, or were fused though they work on shapes."""
    lineage, false = result.report.lineage(), []
    runs = list(zip(values_of(original, feeds), values_of(result.model, feeds), strict=True))
    for node in original.graph.node:
        fate = lineage.fate_of(node.name)
        for (before, _), (after, tensors) in runs:
            claims = [[tensors[name]] for name in fate.tensors]
            if fate.nodes and fate.same_values:
                claims.append([value for name in fate.nodes for value in after[name]])
            pairs = [[(old, new) for old in before[node.name] for new in claim] for claim in claims]
            is_true = all(any(judge.differs(*pair, 1e-3) is None for pair in tried) for tried in pairs)
            if not is_true or (node.op_type == "Shape" and fate.nodes and not fate.same_values):
                false.append((node.name, fate))
    return false


def runs_on(model, feed):
    try:
        return judge.session(model).run(None, feed) is not None
    except Exception:
        return False


@pytest.mark.parametrize("path", TRAPS, ids=lambda path: path.stem)
def test_each_claimed_heir_gives_the_values_of_the_node(path):
    model = judge.load(path)
    for number, node in enumerate(model.graph.node):
        node.name = f"node{number}"
    feeds = [feed for feed in judge.generated_feeds(model)[:4:3] if runs_on(model, feed)]
    feeds = feeds or [next(feed for feed in judge.generated_feeds(model) if runs_on(model, feed))]
    assert false_heirs(model, run_spec(model, {"verify": False}), feeds) == []


def test_shape_arithmetic_that_is_no_longer_computed_has_no_heir():
    result = run_spec(parse(FLATTENING), {"verify": False})
    assert "Shape" not in result.ops
    for fate in map(result.report.lineage().fate_of, ("shape", "rows", "join")):
        assert (fate.nodes, fate.tensors, bool(fate.rules)) == ([], [], True)


def test_a_node_is_followed_through_chains_of_rewrites():
    result = run_spec(example_model(), {"verify": False})
    report = result.report
    stored = Report.model_validate_json(report.to_json())
    with pytest.raises(ValueError, match=r"load rewrites\.json first"):
        stored.lineage()
    lineage = stored.with_rewrites(report.rewrites_json()).lineage()
    expected = {"stem_norm": "Conv", "gate_again": "Sigmoid", "head_bias": "Gemm"}
    ops = {node.name: node.op_type for node in result.model.graph.node}
    for name, op in expected.items():
        fate = lineage.fate_of(name)
        assert [ops[node] for node in fate.nodes] == [op], name
        assert fate.rules
        assert set(fate.rules) <= set(report.optimize.rules)
    assert result.constant(*lineage.fate_of("head_weights").tensors).shape == (16, 10)
    assert (lineage.fate_of("stem").same_values, lineage.fate_of("stem_norm").same_values) == (False, True)
    assert (lineage.fate_of("unused").nodes, len(lineage.fate_of("unused").rules)) == ([], 1)
    assert (lineage.fate_of("gated").nodes, lineage.fate_of("gated").rules) == (["gated"], [])
    assert sorted(lineage.origin_of(lineage.fate_of("stem_norm").nodes[0]).nodes) == ["stem", "stem_norm"]


@pytest.mark.parametrize(
    "spec", [{}, {"target": "nnapi"}, {"outputs": ["l"], "io_types": {"x": "float16"}}, {"optimize": {"opset": 21}}]
)
def test_every_trace_ends_at_nodes_that_exist(spec):
    result = run_spec(example_model(), {"verify": False, **spec})
    lineage = result.report.lineage()
    before, after = ({node.name for node in model.graph.node} for model in (example_model(), result.model))
    assert all(set(lineage.fate_of(name).nodes) <= after for name in before)
    assert all(set(lineage.origin_of(name).nodes) <= before for name in after)


def test_each_node_of_an_inlined_branch_has_its_own_copy():
    result = run_spec(parse(BRANCHES), {"verify": False})
    lineage, (sin, exp) = result.report.lineage(), (node.name for node in result.model.graph.node)
    fates = {name: lineage.fate_of(name).nodes for name in ("sin", "exp", "cos", "choice")}
    assert fates == {"sin": [sin], "exp": [exp], "cos": [], "choice": [exp]}


def test_a_pass_over_a_whole_graph_keeps_its_edits_apart():
    graph = stateful.sketch("x Data; a Relu x; b Relu x; c Tanh x; d Tanh x; e Add a b; f Add c d; g Add e f", "g")
    lineage = stateful.run(graph).report.lineage()
    assert (lineage.fate_of("b").nodes, lineage.fate_of("d").nodes) == (["a"], ["c"])
    assert lineage.origin_of("a").nodes == ["a", "b"]


def test_an_older_report_claims_no_tensor_that_it_cannot_vouch_for():
    rewrites = [{"step": 0, "rule": "a", "removed": ["shape"], "tensors": ["c"]}]
    rewrites += [{"step": 1, "rule": "b", "removed": ["conv", "norm"], "added": ["conv"]}]
    lineage = Report(format="onnx", verification={"status": "passed"}, rewrites=rewrites).lineage()
    assert (lineage.fate_of("shape").tensors, lineage.fate_of("norm").nodes) == ([], ["conv"])
    assert lineage.origin_of("conv").nodes == ["conv", "norm"]


def test_a_report_of_the_first_release_says_that_nothing_was_recorded():
    lineage = Report.model_validate({"format": "onnx", "verification": {"status": "passed"}}).lineage()
    assert not lineage.fate_of("a").recorded
    assert not lineage.origin_of("a").recorded
