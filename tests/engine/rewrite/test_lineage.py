import pytest

from graphmill.demo import example_model
from graphmill.engine.report import Report
from tests.support import stateful
from tests.support.rewriting import parse, run_spec

BRANCHES = """g (float[2] x) => (float[2] y) <bool yes = {1}> {
    [choice] y = If(yes) <
        then_branch = a () => (float[2] p) { [sin] s = Sin(x)  [exp] p = Exp(s) },
        else_branch = b () => (float[2] q) { [cos] q = Cos(x) }>
}"""


def test_a_node_is_followed_through_chains_of_rewrites():
    result = run_spec(example_model(), {"verify": False})
    report = result.report
    lineage = Report.model_validate_json(report.to_json()).lineage()
    expected = {"stem_norm": "Conv", "gate_again": "Sigmoid", "head_bias": "Gemm"}
    ops = {node.name: node.op_type for node in result.model.graph.node}
    for name, op in expected.items():
        fate = lineage.fate_of(name)
        assert [ops[node] for node in fate.nodes] == [op], name
        assert fate.rules
        assert set(fate.rules) <= set(report.optimize.rules)
    assert result.constant(*lineage.fate_of("head_weights").tensors).shape == (16, 10)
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
    assert fates == {"sin": [sin], "exp": [exp], "cos": [], "choice": [sin, exp]}


def test_a_pass_over_a_whole_graph_keeps_its_edits_apart():
    graph = stateful.sketch("x Data; a Relu x; b Relu x; c Tanh x; d Tanh x; e Add a b; f Add c d; g Add e f", "g")
    lineage = stateful.run(graph).report.lineage()
    assert (lineage.fate_of("b").nodes, lineage.fate_of("d").nodes) == (["a"], ["c"])
    assert lineage.origin_of("a").nodes == ["a", "b"]


def test_a_report_of_the_first_release_says_that_nothing_was_recorded():
    lineage = Report.model_validate({"format": "onnx", "verification": {"status": "passed"}}).lineage()
    assert not lineage.fate_of("a").recorded
    assert not lineage.origin_of("a").recorded
