"""Rules that are wrong on purpose are refused and named, with verification off."""

import pytest

from graphmill.engine.passes import graph_pass, register, rule
from tests.support.rewriting import parse, run_spec

MODEL = "g (float[n,3] x) => (float[n,3] y) { [a] a = Sin(x)  [b] y = Cos(a) }"


def run(model, *rules):
    with register(*rules):
        return run_spec(model, {"verify": False})


def twice(rewrite, x):
    return rewrite.op("Concat", x, x, axis=1)


FAULTS = {
    "opset 13 has no op Gelu": lambda rewrite, x: rewrite.op("Gelu", x),
    "opset 13 has no op Upsample": lambda rewrite, x: rewrite.op("Upsample", x, rewrite.constant([1, 1], "float32")),
    "has the shape [n, 3], but its replacement has [1, n, 3]": lambda r, x: r.op("Unsqueeze", x, r.ints([0])),
    "has the shape [n, 3], but its replacement has [n, 6]": twice,
    "'a' is float32, but its replacement is float64": lambda rewrite, x: rewrite.op("Cast", x, to=11),
    "Relu has no attribute 'alpha'": lambda rewrite, x: rewrite.op("Relu", x, alpha=0.1),
    "ReduceSum has no attribute 'axes' at opset 13": lambda r, x: r.op("Add", x, r.op("ReduceSum", x, axes=[1])),
    "attribute 'alpha' of Elu must be FLOAT": lambda rewrite, x: rewrite.op("Elu", x, alpha="1"),
    "Concat needs the attribute 'axis'": lambda rewrite, x: rewrite.op("Concat", x),
    "Add cannot mix float32 and int64": lambda rewrite, x: rewrite.op("Add", x, rewrite.constant(0, "int64")),
    "Add cannot take these 1 inputs": lambda rewrite, x: rewrite.op("Add", x),
    "'X' of Sqrt cannot be int32": lambda r, x: r.op("Cast", r.op("Sqrt", r.op("Cast", x, to=6)), to=1),
}


@pytest.mark.parametrize("cause", FAULTS)
def test_an_illegal_replacement_is_undone_and_named(cause):
    @rule("Sin")
    def faulty(node, rewrite):
        return FAULTS[cause](rewrite, node.inputs[0])

    result = run(parse(MODEL, 13), faulty)
    assert list(result.report.optimize.failed_rules) == ["faulty"]
    assert cause in result.report.optimize.failed_rules["faulty"]
    assert result.model == run(parse(MODEL, 13)).model


@pytest.mark.parametrize("make", [twice, lambda rewrite, x: rewrite.op("Cast", x, to=11)])
def test_an_input_that_changes_a_nodes_outputs_is_illegal(make):
    @rule("Cos")
    def faulty(node, rewrite):
        rewrite.set_input(node, 0, make(rewrite, node.inputs[0]))
        return True

    result = run(parse(MODEL), faulty)
    assert (list(result.report.optimize.failed_rules), result.ops) == (["faulty"], ["Sin", "Cos"])


def test_a_pass_is_checked_too_and_so_is_a_subgraph():
    @graph_pass()
    def faulty(graph, rewrite):
        sines = [node for node in graph.nodes if node.op == "Sin"]
        for node in sines:
            rewrite.replace(node, [rewrite.op("Mish", *node.inputs)])
        return len(sines)

    text = """g (bool c, float[2] x) => (float[2] y) {
      y = If(c) <then_branch = t () => (float[2] a) { a = Sin(x) }, else_branch = e () => (float[2] b) { b = Cos(x) }>
    }"""
    assert "opset 17 has no op Mish" in run(parse(text, 17), faulty).report.optimize.failed_rules["faulty"]
    assert run(parse(text, 18), faulty).rules["faulty"] == 1


def test_a_rule_may_rebuild_an_op_that_only_the_runtime_knows():
    @rule("LayerNormalization")
    def set_epsilon(node, rewrite):
        return None if "epsilon" in node.attrs else rewrite.like(node, *node.inputs, epsilon=1e-5)

    text = "g (float[2,3] x, float[3] s) => (float[2,3] y) { y = LayerNormalization(x, s) }"
    assert run(parse(text, 11), set_epsilon).rules == {"set_epsilon": 1}


def test_rules_match_and_make_ops_of_other_domains():
    @rule("Gelu")
    def to_vendor(node, rewrite):
        return rewrite.op("com.microsoft.Gelu", *node.inputs)

    @rule("com.microsoft.Gelu")
    def to_fast(node, rewrite):
        return rewrite.op("com.microsoft.FastGelu", *node.inputs)

    result = run(parse("g (float[2] x) => (float[2] y) { y = Gelu(x) }", 20), to_vendor, to_fast)
    assert [(node.domain, node.op_type) for node in result.model.graph.node] == [("com.microsoft", "FastGelu")]
    assert {entry.domain: entry.version for entry in result.model.opset_import} == {"": 20, "com.microsoft": 1}
