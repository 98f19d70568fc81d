"""Pruning, bypassing, merging and implied control edges."""

import random

import pytest

from graphmill.engine.dag import reachability
from graphmill.engine.errors import InvalidSpecError
from tests.support.stateful import SQUARE, optimized, run, sketch

EFFECTS = "in Data; spare Data; v Variable; y Relu in; dead Neg in; step Tanh in; add AssignAdd v step; log Print in"


def test_pruning_keeps_side_effects_and_inputs():
    result = optimized(sketch(EFFECTS, "y"), fires="prune_to_outputs")
    assert result.names == ["add", "in", "log", "spare", "step", "v", "y"]


def test_outputs_in_the_spec_keep_exactly_what_they_need():
    assert run(sketch(EFFECTS), {"outputs": ["y"]}).names == ["in", "y"]
    result = run(sketch(f"{EFFECTS}; train NoOp ^add"), {"outputs": ["train", "y:0"], "optimize": False})
    assert result.names == ["add", "in", "step", "train", "v", "y"]
    assert result.graph["outputs"] == ["y:0", "train"]


def test_cutting_a_variable_away_takes_its_marks_too():
    written = optimized(sketch("in Data; v Variable; x Relu in; set Assign v x")).graph
    assert run(written, {"outputs": ["x"]}).marks("assign_var_name") == {}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"outputs": ["stpe"]}, "no node 'stpe'; did you mean 'step'"),
        ({"outputs": ["y:1"]}, "'y:1' has a bad port"),
        ({"input_shapes": {"y": [2, 2]}}, "'y' is not an input"),
        ({"input_shapes": {"in": [3, 2]}}, r"does not fit 'in', which is \[2, 2\]"),
        ({"sample_shapes": {"in": [2]}}, "sample_shapes: .* does not fit"),
    ],
)
def test_a_spec_that_does_not_fit_names_the_cause(spec, message):
    with pytest.raises(InvalidSpecError, match=message):
        run(sketch(EFFECTS), spec)


def test_a_pinned_size_spreads_to_its_symbol():
    batch = {"outputs": [SQUARE | {"shape": ["N", 2]}]}
    result = run(sketch("x Data; y Relu x", x=batch, y=batch), {"input_shapes": {"x": [5, 2]}})
    assert result.marks("shape") == {"x": [5, 2], "y": [5, 2]}


def test_unlinked_nodes_go_unless_they_may_do_something():
    graph = sketch("in Data; y Relu in; c Const; v Variable; n NoOp; t Task", "y")
    assert optimized(graph, "remove_unlinked_nodes", fires="remove_unlinked_nodes").names == ["in", "t", "y"]


def test_a_task_graph_without_outputs_keeps_every_task():
    nodes = [{"name": name, "op": "Task", "inputs": inputs} for name, inputs in [("a", []), ("b", ["a"]), ("c", ["a"])]]
    assert optimized({"nodes": [*nodes, {"name": "d", "op": "Task"}]}, fires="").names == ["a", "b", "c", "d"]


def test_a_call_is_pruned_only_if_its_body_is_pure():
    def names(body, fires):
        graph = sketch(
            "in Data; v Variable; y Neg v; call PartitionedCall in", "y", call={"subgraphs": {"f": sketch(body)}}
        )
        return optimized(graph, fires=fires).names

    assert "call" not in names("p Data; q Relu p; out NetOutput q", "prune_to_outputs")
    assert "call" in names("p Data; q Assign v p; out NetOutput q", "")


def test_an_op_is_not_onnx_because_of_its_name():
    graph = sketch("in Data; a Transpose in; b Transpose a; c Dropout b; d Dropout b", "c")
    assert optimized(graph, fires="").names == ["a", "b", "c", "d", "in"]


@pytest.mark.parametrize("op", ["Identity", "StopGradient"])
def test_a_bypass_keeps_the_orderings(op):
    result = optimized(sketch(f"in Task; gate Task; mid {op} in ^gate; y Task mid; z Task ^mid"), "bypass_identities")
    assert result.fired == {"bypass_identities"}
    assert "mid" not in result.names
    assert (result["y"]["inputs"], result["y"]["after"]) == (["in:0"], ["gate"])
    assert result["z"]["after"] == ["in", "gate"]


def test_a_no_op_goes_unless_it_saves_edges():
    result = optimized(sketch("a Task; b Task; n NoOp ^a ^b; y Task ^n"), fires="bypass_identities")
    assert result["y"]["after"] == ["a", "b"]
    assert "n" in optimized(sketch("a Task; b Task; c Task; n NoOp ^a ^b ^c; x Task ^n; y Task ^n"), fires="").names


@pytest.mark.parametrize(
    "text",
    [
        "in Data; mid Identity in",
        "a Task; mid NoOp ^a",
        "in Data; v Variable; mid Identity v; set Assign v in ^mid; y Neg mid ^set",
        "in Data; v Variable; view Reshape v; mid Identity view; set Assign v in ^mid; y Neg mid ^set",
        "v Variable; mid Identity v; t Task v ^mid; y Neg mid ^t",
        "in Data; mid Identity in; set Assign mid in; y Neg in ^set",
        "in Data; s Switch in in; mid Identity s:1; y Task ^mid",
        "in Data; gate Task; mid Identity in ^gate; y Merge mid in",
        "in Data; mid Identity in; out NetOutput mid",
    ],
)
def test_a_node_that_matters_is_not_bypassed(text):
    assert "mid" in optimized(sketch(text), "bypass_identities", fires="").names


@pytest.mark.parametrize(
    "change", [{"engine": "cpu"}, {"attrs": {"_device": "/gpu:1"}}, {"outputs": [SQUARE | {"shape": [4]}]}]
)
def test_an_identity_that_moves_or_changes_its_value_stays(change):
    assert "mid" in optimized(sketch("in Data; mid Identity in; y Neg mid", mid=change), fires="").names


def test_a_variable_that_nothing_writes_needs_no_snapshot():
    assert optimized(sketch("v Variable; mid Identity v; y Neg mid"), fires="bypass_identities").names == ["v", "y"]


def test_a_variable_that_a_subgraph_writes_keeps_its_snapshot():
    call = {"subgraphs": {"f": sketch("p Data; c Const; set Assign p c; out NetOutput")}}
    graph = sketch("v Variable; mid Identity v; call PartitionedCall v ^mid; y Neg mid ^call", call=call)
    result = optimized(graph)
    assert "mid" in result.names and "bypass_identities" not in result.fired


def test_equal_constants_and_nodes_merge():
    text = "in Data; c Const; d Const; a Mul in c; b Mul d in; y Task a b; z Task ^b"
    result = optimized(sketch(text, c={"value": [1, 2, 3, 4]}, d={"value": [[1, 2], [3, 4.0]]}))
    assert result.fired == {"merge_equal_nodes"}
    assert result.names == ["a", "c", "in", "y", "z"]
    assert (result["y"]["inputs"], result["z"]["after"]) == (["a:0", "a:0"], ["a"])


@pytest.mark.parametrize(
    ("pair", "overrides"),
    [
        ("a Variable; b Variable", {}),
        ("a Data; b Data", {}),
        ("a Const; b Const", {}),
        ("a Const; b Const", {"a": {"value": 0.0}, "b": {"value": -0.0}}),
        ("a RandomUniform in; b RandomUniform in", {}),
        ("a Task in; b Task in", {}),
        ("c Neg in; a Sub in c; b Sub c in", {}),
        ("a Relu in; b Relu in", {"a": {"attrs": {"alpha": 1}}, "b": {"attrs": {"alpha": 2}}}),
        ("a Relu in; b Relu in", {"a": {"stream_label": "left"}}),
        ("gate Task; a Relu in; b Relu in ^gate", {}),
        ("v Variable; a Neg v; b Neg v; set Assign v in", {}),
        ("a Neg in; b Neg in; set AssignAdd a in", {}),
    ],
)
def test_nodes_that_may_differ_stay_apart(pair, overrides):
    result = optimized(sketch(f"in Data; {pair}; y Task a b", **overrides), "merge_equal_nodes", fires="")
    assert result["y"]["inputs"] == ["a:0", "b:0"]


def test_an_output_keeps_its_name():
    assert optimized(sketch("in Data; a Neg in; b Neg in"), fires="").graph["outputs"] == ["a:0", "b:0"]


def test_a_path_through_a_merge_implies_nothing():
    text = "a Task; b Task; m Merge a b ^a; y Task m ^a"
    assert optimized(sketch(text)).report.optimize.rules == {}
    assert optimized(sketch(text, m={"op": "Task"})).report.optimize.rules == {"remove_implied_control_edges": 2}


@pytest.mark.parametrize("seed", range(30))
def test_exactly_the_implied_control_edges_go(seed, monkeypatch):
    monkeypatch.setattr(reachability, "_SOURCES_PER_SWEEP", 3)
    rng, size = random.Random(seed), 12
    data, control = ([[a for a in range(b) if rng.random() < share] for b in range(size)] for share in (0.12, 0.3))
    above = []
    for b in range(size):
        above.append({far for a in data[b] + control[b] for far in (a, *above[a])})
    nodes = [
        {"name": str(b), "op": "Task", "inputs": list(map(str, data[b])), "after": list(map(str, control[b]))}
        for b in range(size)
    ]
    result = optimized({"nodes": nodes})
    assert result.fired <= {"remove_implied_control_edges"}
    for b in range(size):
        implied = {*data[b], *(far for a in data[b] + control[b] for far in above[a])}
        assert result[str(b)]["after"] == [str(a) for a in control[b] if a not in implied]


def test_passes_that_unlock_each_other_stop_after_a_few_rounds():
    """Each `b` equals its `a` only once the `b` before it has merged, and its control edge is then found implied."""
    steps = "; ".join(
        f"s{n + 1} Softmax a{n}; a{n + 1} Softmax s{n + 1}; b{n + 1} Softmax s{n + 1} ^b{n}" for n in range(40)
    )
    result = optimized(sketch(f"a0 Data; b0 NoOp; {steps}; end Task a40 b40"))
    assert result.report.optimize.rules["merge_equal_nodes"] == 12
