"""Partition jobs on graphs with variables and control edges."""

import json
from random import Random

import numpy as np
import pytest

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.graph_json.reader import from_document
from graphmill.engine.ops.effects import is_task
from graphmill.engine.verify.stateful.feeds import Feed
from graphmill.engine.verify.stateful.interpreter import interpret, random_order
from tests.support.partitions import engines, layout, partitioned
from tests.support.stateful import random_program, run, sketch

FLAG = {"outputs": [{"dtype": "bool", "shape": []}]}
COND = "x Data; p Data; a Relu x; s Switch a p; t Relu s:1; f Neg s:0; m Merge f t; y Relu m"


def calls(folder):
    return {node["name"]: node for node in json.loads((folder / "partitioned.json").read_bytes())["nodes"]}


def body(call):
    return {node["name"].removeprefix(f"{call['name']}/"): node for node in call["subgraphs"]["f"]["nodes"]}


def test_each_part_is_a_call_with_numbered_ports(tmp_path):
    graph = sketch("x Data; k Const; a Add x k; b Tanh a; c Add b a; d Mul c k", "d b", k={"value": 2})
    report = partitioned(graph, engines("Add", "Mul"), tmp_path)
    assert report.verification.status == "passed"
    root = calls(tmp_path)
    assert [node["op"] for node in root.values()] == ["Data", *["PartitionedCall"] * 3]
    last = root[report.clusters[2].call]
    assert (last["engine"], last["inputs"]) == ("npu", ["part_000:0", "part_001:0"])
    inner = body(last)
    assert [inner[f"input_{port}"]["attrs"]["_parent_node_index"] for port in range(2)] == [0, 1]
    assert (inner["output"]["op"], inner["output"]["inputs"]) == ("NetOutput", ["d:0"])
    assert inner["k"]["value"] == body(root["part_000"])["k"]["value"]


@pytest.mark.parametrize("edge", ["^b", "b"])
def test_a_crossing_control_edge_is_lifted_and_an_inner_one_stays(edge, tmp_path):
    graph = sketch(f"x Data; a Relu x; b Relu x ^a; k Const {edge}; c Neg k; d Relu x ^c", k={"value": 1})
    report = partitioned(graph, engines("Relu"), tmp_path)
    assert layout(report) == [("npu", ["a", "b"]), ("cpu", ["c"]), ("npu", ["d"])]
    assert [(edge.source, edge.target, edge.tensors) for edge in report.edges] == [(0, 1, []), (1, 2, [])]
    root = calls(tmp_path)
    assert [root[f"part_00{n}"].get("after") for n in range(3)] == [None, ["part_000"], ["part_001"]]
    assert body(root["part_000"])["b"]["after"] == ["a"]


def test_a_written_variable_stays_in_the_root_and_is_never_passed(tmp_path):
    graph = sketch("v Variable; w Variable; a Add v w; set Assign v a; y Add set w", "y set")
    report = partitioned(graph, engines("Add"), tmp_path)
    assert report.verification.status == "passed"
    root = calls(tmp_path)
    assert [root[f"part_00{n}"]["inputs"] for n in range(3)] == [["w:0"], ["part_000:0"], ["w:0"]]
    assert body(root["part_001"])["set"]["inputs"][0] == body(root["part_002"])["y"]["inputs"][0] == "v:0"
    assert root["part_002"]["after"] == ["part_001"]


def test_a_view_of_a_written_variable_leaves_its_part_as_a_reference(tmp_path):
    graph = sketch("x Data; v Variable; view Reshape v; old Identity v; set AssignAdd view x ^old", "set old")
    assert partitioned(graph, engines("Reshape", "Identity"), tmp_path).verification.status == "passed"
    assert [output.get("attrs") for output in calls(tmp_path)["part_000"]["outputs"]] == [{"reference": True}, None]


@pytest.mark.parametrize("options", [engines("Relu", "Neg"), {"by": "shape"}, {"by": "stages", "count": 1}])
def test_a_path_through_a_variable_leaves_its_part(options, tmp_path):
    graph = sketch("x Data; v Variable; a Relu x; set Assign v a; y Neg set", "y")
    report = partitioned(graph, options, tmp_path, optimize=True)
    assert [cluster.nodes for cluster in report.clusters] == [["a"], ["y"]]
    assert (report.lower_bound, report.verification.status) == (2, "passed")
    root = calls(tmp_path)
    assert (root["v"]["inputs"], root["part_000"]["outputs"][0]["assign_var_name"]) == (["part_000:0"], "v")


def test_the_branches_of_a_switch_are_not_cut(tmp_path):
    report = partitioned(sketch(COND, "y", p=FLAG), engines("Relu"), tmp_path)
    assert layout(report) == [("npu", ["a"]), ("cpu", ["s", "t", "f", "m"]), ("npu", ["y"])]
    assert report.reasons["t"] == "it must stay with nodes that are not npu, as they are in the branches of 's'"
    assert report.verification.status == "passed"


@pytest.mark.parametrize(
    ("marks", "options", "trouble"),
    [
        ({"t": {"stream_label": "side"}}, engines(), "their stream labels differ"),
        ({"t": {"engine": "npu"}}, engines(), "no engine takes them all"),
        ({"t": {"stage": 0}, "f": {"stage": 1}}, {"by": "stages"}, "their stages differ"),
    ],
)
def test_marks_that_would_cut_a_branch_are_refused(marks, options, trouble, tmp_path):
    with pytest.raises(InvalidSpecError, match=f"'s', 't', 'f', 'm' must share a part.* of 's', but {trouble}"):
        partitioned(sketch(COND, "y", p=FLAG, **marks), options, tmp_path)


def test_a_nodes_own_engine_wins_and_stream_labels_never_merge(tmp_path):
    marks = {"b": {"engine": "cpu"}, "c": {"engine": "dsp"}, "d": {"stream_label": "copy"}, "e": {"engine": "npu"}}
    graph = sketch("x Data; a Relu x; b Relu x; c Relu x; d Relu x; e Neg x", **marks)
    report = partitioned(graph, engines("Relu"), tmp_path)
    assert layout(report) == [("npu", ["a", "e"]), ("cpu", ["b"]), ("dsp", ["c"]), ("npu", ["d"])]
    assert (report.clusters[3].stream_label, report.reasons["b"]) == ("copy", "it is marked for cpu")


def test_the_last_engine_launches_a_body_that_is_marked_for_others(tmp_path):
    inner = sketch("a Relu x; b Neg a", a={"engine": "npu"}, b={"engine": "dsp"})
    graph = sketch("x Data; call PartitionedCall", call={"subgraphs": {"f": inner}})
    report = run(graph, {"partition": engines("PartitionedCall"), "streams": {}}).report
    assert layout(report.partition) == [("cpu", ["call"])]
    assert [stream.engine for stream in report.streams.streams] == ["cpu", "npu", "dsp"]


@pytest.mark.parametrize(
    "mark", [{"force_dynamic": True}, {"attrs": {"_force_unknown_shape": True}}, {"outputs": [{}]}]
)
def test_what_makes_a_node_dynamic(mark, tmp_path):
    graph = sketch("x Data; a Relu x; b Relu a", b=mark)
    assert layout(partitioned(graph, {"by": "shape", "min_nodes": 1}, tmp_path)) == [
        ("static", ["a"]),
        ("dynamic", ["b"]),
    ]


def test_a_marked_stage_takes_its_unmarked_ancestors(tmp_path):
    graph = sketch("x Data; a Relu x; side Neg x; b Neg a; c Add b side; d Neg c", b={"stage": 1}, c={"stage": 5})
    report = partitioned(graph, {"by": "stages"}, tmp_path)
    assert layout(report) == [("stage1", ["a", "b"]), ("stage5", ["side", "c", "d"])]
    assert calls(tmp_path)["part_001"]["stage"] == 5


def test_a_stage_that_decreases_is_an_error(tmp_path):
    graph = sketch("x Data; a Relu x; b Neg a; c Neg x ^b", a={"stage": 2}, c={"stage": 1})
    with pytest.raises(InvalidSpecError, match="'a' is in stage 2, but 'c', which depends on it, is in stage 1"):
        partitioned(graph, {"by": "stages"}, tmp_path)


def test_stages_weigh_transfer_against_balance(tmp_path):
    large = {"outputs": [{"dtype": "float32", "shape": [1000, 1000]}]}
    costs = {name: {"cost_us": 100} for name in "abcd"}
    graph = sketch("x Data; a Task x; b Task a; c Task b; d Task c", **costs | {"b": costs["b"] | large})
    fast = partitioned(graph, {"by": "stages", "count": 2, "link_bandwidth": 400e9}, tmp_path)
    assert layout(fast) == [("stage0", ["a", "b"]), ("stage1", ["c", "d"])]
    assert (fast.stages.slowest_us, fast.stages.lower_bound_us) == (pytest.approx(210), 200)
    slow = partitioned(graph, {"by": "stages", "count": 2, "link_bandwidth": 4e9}, tmp_path)
    assert (slow.crossing_bytes, slow.verification.status) == (16, "skipped")


def test_a_graph_that_computes_nothing_has_no_parts(tmp_path):
    report = partitioned(sketch("x Data; k Const", "x k", k={"value": 1}), engines("Relu"), tmp_path)
    assert (report.clusters, list(calls(tmp_path))) == ([], ["x", "k"])


def random_options(random):
    ops = random.sample(["Add", "Mul", "Sub", "Neg", "Tanh", "Relu", "Reshape", "NoOp", "Assign", "Identity"], 8)
    three = {"engines": [{"name": "npu", "ops": ops[:4]}, {"name": "dsp", "ops": ops[4:]}, {"name": "cpu"}]}
    return random.choice([engines(*ops[:5]), three, three | {"min_nodes": 2}, engines(*ops, max_weight_bytes=32)])


def test_random_programs_keep_their_outputs_and_variables(tmp_path):
    feed = Feed({}, 2, (2, 2), 2**20)
    for seed in range(150):
        program = random_program(seed)
        report = partitioned(program, random_options(Random(seed)), tmp_path, optimize=seed % 2 == 1)
        assert report.verification.status == "passed", (seed, report.verification.reason)
        expected = interpret(from_document(program).graph, feed)
        result = from_document(json.loads((tmp_path / "partitioned.json").read_bytes()))
        actual = interpret(result.graph, feed, random_order(seed))
        np.testing.assert_equal((actual.outputs, actual.variables), (expected.outputs, expected.variables), str(seed))


def test_inlining_the_calls_gives_the_same_nodes_and_data_edges(tmp_path):
    def source(value):
        """Looks through calls, and through writes to the variable that they give back."""
        node = value.producer
        if node.op == "Data" and node.graph.parent:
            return source(node.graph.parent.inputs[node.attrs["_parent_node_index"]])
        if node.op == "PartitionedCall":
            (end,) = (inner for inner in node.nested_nodes() if inner.op == "NetOutput")
            return source(end.inputs[value.port])
        return source(node.inputs[0]) if node.op.startswith("Assign") else (node.name.rpartition("/")[2], value.port)

    def flat(graph):
        tasks = (node for node in graph.all_nodes() if is_task(node) and not node.subgraphs)
        return {node.name: (node.op, list(map(source, node.inputs))) for node in tasks}, list(
            map(source, graph.outputs)
        )

    for seed in range(60):
        partitioned(random_program(seed), random_options(Random(seed)), tmp_path, verify=False)
        result = from_document(json.loads((tmp_path / "partitioned.json").read_bytes()))
        assert flat(result.graph) == flat(from_document(random_program(seed)).graph), seed


def test_stages_follow_an_uploaded_profile(tmp_path):
    (profile := tmp_path / "profile.csv").write_text("name,duration_us\na,300\nb,100\nc,100\nd,100\n")
    graph = sketch("x Data; a Task x; b Task a; c Task b; d Task c")
    report = run(graph, {"partition": {"by": "stages", "count": 2}}, profile=profile).report.partition
    assert layout(report) == [("stage0", ["a"]), ("stage1", ["b", "c", "d"])]
    assert report.stages.costs.sources == {"profile": 4}
