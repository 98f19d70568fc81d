from dataclasses import replace

import numpy as np
import pytest

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.passes import register, rule
from graphmill.engine.verify.stateful import interpreter
from graphmill.engine.verify.stateful.interpreter import interpret
from tests.support.stateful import SQUARE, load, run, sketch

X = np.array([[1, -2], [3, -4]], "float32")


def computed(graph, **given):
    return interpret(load(graph).graph, lambda node: np.asarray(given.get(node.name, X)))


def test_a_reference_shows_later_writes_and_an_identity_does_not():
    text = "v Variable; copy Identity v; view Reshape v; step Relu v; add AssignAdd v step ^copy"
    outcome = computed(sketch(text, "copy view"))
    np.testing.assert_equal(outcome.outputs, [X, [[2, -2], [6, -4]]])
    np.testing.assert_equal(outcome.variables, {"v": [[2, -2], [6, -4]]})


@pytest.mark.parametrize(("taken", "expected"), [(True, -X), (False, np.maximum(X, 0))])
def test_only_the_taken_branch_runs(taken, expected):
    text = "x Data; p Data; v Variable; s Switch x p; a Relu s:0; b Neg s:1; set Assign v x ^b; m Merge a b"
    outcome = computed(sketch(text, "m", p={"outputs": [{}]}), p=taken)
    np.testing.assert_equal(outcome.outputs, [expected])
    assert bool(outcome.variables) == taken
    branches = {"else_branch": sketch("a Relu x"), "then_branch": sketch("b Neg x")}
    outcome = computed(sketch("x Data; p Data; y If p", p={"outputs": [{}]}, y={"subgraphs": branches}), p=taken)
    np.testing.assert_equal(outcome.outputs, [expected])


def test_a_call_passes_its_ports_by_index():
    ports = {name: {"attrs": {"_parent_node_index": port}} for name, port in (("q", 1), ("p", 0))}
    body = sketch("q Data; p Data; d Sub p q; out NetOutput d", **ports)
    outcome = computed(sketch("x Data; y Data; call PartitionedCall x y", call={"subgraphs": {"f": body}}), y=3 * X)
    np.testing.assert_equal(outcome.outputs, [-2 * X])


def test_an_unknown_op_is_named_as_the_reason_to_skip():
    verdict = run(sketch("in Data; y Task in")).report.verification
    assert (verdict.status, verdict.reason) == ("skipped", "the reference interpreter does not know Task")


def test_a_graph_that_does_not_run_is_skipped():
    verdict = run(sketch("in Data; y Relu in", y={"outputs": [SQUARE | {"shape": [3]}]})).report.verification
    assert verdict.status == "skipped"
    assert "node 'y' (Relu): it produces shape [2, 2], but declares [3]" in verdict.reason


def test_a_huge_tensor_is_not_made():
    huge = {"outputs": [SQUARE | {"shape": [2**20, 2**20]}]}
    assert run(sketch("x Data; y Relu x", x=huge, y=huge)).report.verification.status == "skipped"


def test_open_sizes_are_guessed_or_given():
    graph = sketch("x Data; y Relu x", x={"outputs": [{"shape": [-1, 3]}]}, y={"outputs": [{"shape": [7, 3]}]})
    assert run(graph).report.verification.runs[0] == {"x:0": [7, 3]}
    graph = {"nodes": [{"name": "x", "op": "Data"}, {"name": "y", "op": "Relu", "inputs": ["x"]}]}
    assert run(graph).report.verification.status == "passed"
    assert run(graph, {"sample_shapes": {"x": [5]}}).report.verification.runs[0] == {"x:0": [5]}


def test_results_that_show_nothing_are_inconclusive():
    verdict = run(sketch("c Const; y Sqrt c", c={"value": -1})).report.verification
    assert verdict.status == "inconclusive"
    assert verdict.reason == "output 0 was empty, dead or not finite in every run"


def test_uploaded_samples_are_run(tmp_path):
    graph, spec = sketch("x Data; y Relu x"), {"verify": {"generate": False}}
    np.savez(tmp_path / "good.npz", x=X)
    verdict = run(graph, spec, samples=tmp_path / "good.npz").report.verification
    assert (verdict.status, verdict.samples, len(verdict.runs)) == ("passed", 1, 1)
    np.savez(tmp_path / "bad.npz", x=X[0])
    with pytest.raises(InvalidSpecError, match="does not fit 'x'"):
        run(graph, spec, samples=tmp_path / "bad.npz")


@rule("Tanh", dialects=["graph"])
def forget_tanh(node, rewrite):
    return node.inputs[0]


@rule("Tanh", dialects=["graph"])
def reuse_anything(node, rewrite):
    if node.output.marks.inplace_input is not None:
        return None
    rewrite.mark(node.output, replace(node.output.marks, inplace_input=0))
    return True


@rule("Assign", dialects=["graph"])
def forget_ordering(node, rewrite):
    for predecessor in (predecessors := list(node.control_predecessors)):
        node.graph.remove_control(predecessor, node)
    return bool(predecessors)


@pytest.mark.parametrize(
    ("wrong", "reason"),
    [(forget_tanh, "variable v"), (reuse_anything, "output 1"), (forget_ordering, "no longer ordered")],
)
def test_a_wrong_rule_is_found_and_rolled_back(wrong, reason):
    with register(wrong):
        result = run(sketch("in Data; v Variable; a Neg in; t Tanh a; read Neg v; set Assign v t ^read", "read a"))
    verdict = result.report.verification
    assert (verdict.status, [undone.rule for undone in verdict.rolled_back]) == ("passed", [wrong.name])
    assert reason in verdict.rolled_back[0].reason
    assert (result["set"]["inputs"], result["set"]["after"]) == (["v:0", "t:0"], ["read"])


def test_running_out_of_memory_is_reported_as_such(monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(interpreter._Interpreter, "step", fail)
    report = run(sketch("in Data; a Neg in", "a")).report
    assert (report.verification.status, report.depends_on_machine) == ("skipped", True)
    assert "out_of_memory" in [warning.code for warning in report.warnings]
