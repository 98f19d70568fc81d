import subprocess
import sys
from unittest import mock

import pytest

import graphmill
from benchmarks.synthetic import long_model
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.passes import graph_pass, register, rule
from graphmill.engine.rewrite import driver
from graphmill.engine.rewrite.registry import all_rules
from tests.support.rewriting import optimized, parse, run_spec

CHAIN = "g (float[2] x) => (float[2] y) { [a] a = Sin(x)  [b] b = Identity(a)  [c] y = Cos(b) }"


def run(text, *rules, **options):
    with register(*rules):
        return run_spec(parse(text), {"verify": False, "optimize": options})


def test_the_report_counts_times_and_attributes_rules():
    report = optimized(
        "g (float[1,6] x) => (float[3,2] y) <int64[2] t = {3, 2}> { f = Flatten<axis=0>(x)  y = Reshape(f, t) }"
    ).report.optimize
    assert report.rules["remove_no_op_layout"] == 1
    assert report.rule_seconds["remove_no_op_layout"] > 0
    assert (report.nodes_before, report.nodes_after) == (2, 1)
    assert (report.before.ops, report.after.ops) == ({"Flatten": 1, "Reshape": 1}, {"Reshape": 1})


def test_rules_are_skipped_and_selected_by_name():
    assert run(CHAIN).ops == run(CHAIN, only=["remove_identity"]).ops == ["Sin", "Cos"]
    assert run(CHAIN, skip=["remove_identity"]).ops == ["Sin", "Identity", "Cos"]
    assert run(CHAIN, only=["fold_constants"]).rules == {}
    with pytest.raises(InvalidSpecError, match=r"optimize\.skip: .* did you mean 'remove_identity'"):
        run(CHAIN, skip=["remove_identiy"])


def test_every_rule_is_described():
    assert [info.name for info in all_rules() if not info.description.endswith(".")] == []


def test_a_rule_that_raises_leaves_the_graph_as_it_was():
    @rule("Cos")
    def clumsy(node, rewrite):
        rewrite.set_input(node, 0, rewrite.op("Add", node.inputs[0], rewrite.constant(1, "float32")))
        rewrite.replace(node, [node.inputs[0]])
        raise RuntimeError("slipped")

    result = run(CHAIN, clumsy)
    assert result.report.optimize.failed_rules == {"clumsy": "RuntimeError at node 'c': slipped"}
    assert result.model == run(CHAIN).model


def test_a_pass_that_raises_is_undone_whole():
    @graph_pass()
    def wreck(graph, rewrite):
        for node in graph.nodes:
            rewrite.replace(node, node.inputs)
        raise KeyError("late")

    result = run(CHAIN, wreck)
    assert list(result.report.optimize.failed_rules) == ["wreck"]
    assert result.model == run(CHAIN).model


def test_a_rule_that_declines_is_undone():
    @rule("Sin")
    def hesitant(node, rewrite):
        rewrite.set_input(node, 0, rewrite.op("Neg", node.inputs[0]))

    assert run(CHAIN, hesitant).model == run(CHAIN).model


def test_rules_that_loop_are_named_and_the_others_finish():
    @rule("Sin")
    def there(node, rewrite):
        return rewrite.op("Sinh", *node.inputs)

    @rule("Sinh")
    def back(node, rewrite):
        return rewrite.op("Sin", *node.inputs)

    result = run(CHAIN, there, back)
    assert result.report.optimize.looping_rules == ["back", "there"]
    assert "Identity" not in result.ops


def test_a_pass_that_never_settles_is_named():
    @graph_pass()
    def restless(graph, rewrite):
        return 1

    assert run(CHAIN, restless).report.optimize.looping_rules == ["restless"]


def test_a_rule_can_ask_for_a_node_again():
    seen = []

    @rule("Sin", "Cos", "Tan", "Exp")
    def curious(node, rewrite):
        seen.append(node.name)
        if seen == ["a", "b", "c"]:
            rewrite.revisit(rewrite.graph.node("a"))
            return True
        return None

    run("g (float[2] x) => (float[2] y) { [a] a = Sin(x) [b] b = Cos(a) [c] c = Tan(b) [d] y = Exp(c) }", curious)
    assert seen[:5] == ["a", "b", "c", "a", "d"]


def test_the_earlier_readers_of_a_shared_value_are_not_inferred_again_for_each_new_one(tmp_path):
    def inferences(nodes):
        long_model(nodes, tmp_path / "long.onnx")
        with mock.patch.object(
            driver._Driver, "infer_again", autospec=True, side_effect=driver._Driver.infer_again
        ) as infer:
            graphmill.optimize(tmp_path / "long.onnx", {"verify": False})
        return infer.call_count

    assert inferences(4000) < 12 * inferences(400)


def test_a_new_node_takes_the_names_of_the_old_and_is_attributed():
    @rule("Sin")
    def respell(node, rewrite):
        return rewrite.op("Sinh", *node.inputs)

    result = run(CHAIN, respell)
    assert (result.model.graph.node[0].name, result.model.graph.node[0].output) == ("a", ["a"])
    assert result.report.optimize.changed_nodes == {"a": "respell"}


def test_a_package_adds_rules_through_its_entry_point(tmp_path):
    (tmp_path / "acme_rules.py").write_text(
        "from graphmill.engine.passes import rule\n@rule('Sin')\ndef acme_sine(node, rewrite):\n    'Looks at sines.'\n"
    )
    (info := tmp_path / "acme-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[graphmill.rules]\nacme = acme_rules\n")
    script = "from graphmill.engine.rewrite.registry import all_rules\n"
    script += "print([(rule.name, rule.description, rule.ops) for rule in all_rules()])"
    listed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "('acme_sine', 'Looks at sines.', ('Sin',))" in listed.stdout
