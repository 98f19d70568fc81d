import json

import numpy as np
import pytest

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.job import Limits
from tests.support.stateful import load, round_trip, run, sketch

TYPED = {"dtype": "float32", "shape": [2, -1, "N"]}
BODY = {
    "nodes": [
        {"name": "p", "op": "Data", "attrs": {"_parent_node_index": 0}},
        {"name": "sum", "op": "Add", "inputs": ["p:0", "v:0"]},
        {"name": "out", "op": "NetOutput", "inputs": ["sum:0"]},
    ]
}
EVERYTHING = {
    "dialect": "ge",
    "name": "шаг",
    "attrs": {"owner": "farm"},
    "outputs": ["call:0", "done"],
    "after": ["a:b"],
    "nodes": [
        {"name": "输入", "op": "Data", "outputs": [TYPED | {"attrs": {"layout": "NCHW"}}]},
        {"name": "c", "op": "Const", "outputs": [{"dtype": "float32", "shape": [2]}], "value": [0.1, "NaN"]},
        {
            "name": "a:b",
            "op": "Custom",
            "inputs": ["输入:0", "", "c:0"],
            "outputs": [{"assign_var_name": "v", "inplace_input": 0}, TYPED],
            **{"engine": "npu", "stream_label": "s", "stream_id": 0, "stage": 0, "cost_us": 0.0, "force_dynamic": True},
            "attrs": {"nested": {"list": [1, 2.5, None, "x"]}},
        },
        {"name": "v", "op": "Variable", "inputs": ["a:b:0"]},
        {"name": "call", "op": "PartitionedCall", "inputs": ["a:b:1"], "after": ["c"], "subgraphs": {"f": BODY}},
        {"name": "done", "op": "NoOp", "after": ["call"]},
    ],
}


def reversed_keys(item):
    if isinstance(item, dict):
        return {key: reversed_keys(item[key]) for key in reversed(item)}
    return [reversed_keys(member) for member in item] if isinstance(item, list) else item


def test_every_field_is_written_back():
    assert round_trip(EVERYTHING).graph == EVERYTHING


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(reversed_keys(EVERYTHING)),
        json.dumps(EVERYTHING, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        "\ufeff\n " + json.dumps(EVERYTHING),
        json.dumps({"$schema": "graph.schema.json"} | EVERYTHING),
        json.dumps(EVERYTHING).replace('"c:0"', '"c"').replace("-1", "null").replace("float32", "DT_FLOAT"),
        json.dumps(EVERYTHING).replace("[2, -1", "[2.0, -1.0").replace('"stage": 0', '"stage": 0.0'),
        json.dumps(EVERYTHING).replace('"op": "NoOp"', '"op": "NoOp", "engine": "", "stream_label": ""'),
    ],
    ids=["key order", "crlf and utf-8", "byte-order mark", "schema key", "other spellings", "2.0", "empty marks"],
)
def test_ordinary_variations_give_the_same_graph(text):
    assert round_trip(text).graph == EVERYTHING


def test_nodes_may_come_in_any_order():
    graph = round_trip(EVERYTHING | {"nodes": EVERYTHING["nodes"][::-1]}).graph
    assert graph == EVERYTHING


def test_every_sink_is_an_output_and_ports_follow_their_readers():
    nodes = [
        {"name": "split", "op": "Task"},
        {"name": "y", "op": "Task", "inputs": ["split:2"]},
        {"name": "z", "op": "NoOp", "after": ["split"]},
    ]
    result = round_trip({"nodes": nodes})
    assert result.graph["outputs"] == ["y:0", "z"]
    assert result["split"]["outputs"] == [{}, {}, {}]


def test_a_name_that_a_subgraph_repeats_becomes_unique():
    body = sketch("x Data; y Neg x")
    result = round_trip(sketch("x Data; f If x", f={"subgraphs": {"then": body, "else": body}}))
    bodies = result["f"]["subgraphs"].values()
    assert [[(n["name"], n.get("inputs")) for n in graph["nodes"]] for graph in bodies] == [
        [("f/x", None), ("y", ["f/x:0"])],
        [("f/x_1", None), ("f/y", ["f/x_1:0"])],
    ]


@pytest.mark.parametrize(
    ("value", "declared", "expected"),
    [
        ([[1, 2]], {}, np.array([[1, 2]], "int64")),
        (0.5, {}, np.float32(0.5)),
        (False, {}, np.False_),
        (7, {"dtype": "int8", "shape": [2]}, np.array([7, 7], "int8")),
        ([1, 2], {"dtype": "float16", "shape": [2, 1]}, np.array([[1], [2]], "float16")),
        (["-Infinity"], {"dtype": "float64"}, np.array([-np.inf])),
        ([], {"dtype": "int32", "shape": [0]}, np.array([], "int32")),
        ({"base64": "AQACAA=="}, {"dtype": "int16", "shape": [2]}, np.array([1, 2], "int16")),
    ],
)
def test_the_forms_of_a_value(value, declared, expected):
    graph = round_trip({"nodes": [{"name": "c", "op": "Const", "value": value, "outputs": [declared]}]}).graph
    np.testing.assert_array_equal(load(graph).graph.outputs[0].array(), expected, strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "first"}, "two nodes are named 'first'"),
        ({"inputs": ["frist:0"]}, "node 'y': there is no node 'frist'; did you mean 'first'"),
        ({"after": ["nobody"]}, "node 'y': there is no node 'nobody'"),
        ({"inputs": ["first:1"]}, "node 'y': 'first:1' has a bad port: 'first' has 1 outputs"),
        ({"inputs": ["first:-1"]}, "node 'y': 'first:-1' has a bad port"),
        ({"inputs": ["first:x"]}, "node 'y': 'first:x' has a bad port"),
        ({"inputs": "first"}, "node 'y': inputs: must be a list"),
        ({"input": ["first"]}, "node 'y': input: unknown key"),
        ({"name": None}, r"the graph: nodes\.1\.name"),
        ({"cost_us": -1}, "node 'y': cost_us"),
        ({"outputs": [{"shape": [2.5]}]}, r"node 'y': outputs\.0\.shape\.0"),
        ({"outputs": [{"inplace_input": 3}]}, "node 'y': output 0 is to reuse input 3"),
        ({"outputs": [{"assign_var_name": "first"}]}, "node 'y': assign_var_name 'first' is not a variable"),
        ({"value": 1}, "node 'y': only a Const"),
        ({"op": "Const", "value": [[1], [2, 3]]}, "node 'y' has a bad value: its rows differ"),
        ({"op": "Const", "value": [1, 2, 3]}, r"node 'y' has a bad value: it has shape \[3\]"),
        ({"op": "Const", "value": [1.5], "outputs": [{"dtype": "int32"}]}, "do not fit int32"),
        ({"op": "Const", "value": {"base64": "AA=="}}, "it has 1 bytes, but its dtype and shape need 16"),
        ({"after": ["y"]}, "cycle: 'y' -> 'y'"),
        ({"subgraphs": {"f": sketch("inner Neg y")}}, "cycle: 'y' -> 'y'"),
        ({"subgraphs": {"f": {"nodes": [{"name": "inner"}]}}}, "node 'inner': op: missing"),
    ],
)
def test_a_fault_names_its_node(change, message):
    with pytest.raises(InvalidGraphError, match=message):
        load(sketch("first Data; y Neg first", y=change))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"nodes": [\n{"name": "a"}\n{"name": "b"}]}', "line 3"),
        ("[]", 'an object with a list of "nodes"'),
        ('{"nodes": [], "outputs": ["y"]}', "the outputs of the graph: there is no node 'y'"),
        ('{"nodes": [], "attrs":\n' + "[" * 100_000, "nested too deep at line 2"),
        (json.dumps(sketch("a Task c; b Task ^a; c Task b")), "cycle: 'b' -> 'c' -> 'a' -> 'b'"),
    ],
    ids=range(5),
)
def test_a_fault_of_the_whole_file_says_where(text, message):
    with pytest.raises(InvalidGraphError, match=message):
        load(text)


def task_graph(*edges, cost=2):
    tasks = [{"name": "b", "cost": 1.5}, {"name": "a", "cost": cost}, {"name": "c", "cost": 0}]
    dependencies = [dict(zip(("source", "target", "size"), edge, strict=False)) for edge in edges]
    return {"name": "fork", "task_graph": {"tasks": tasks, "dependencies": dependencies}, "network": {}}


def test_a_dagbench_graph_is_read_as_tasks():
    result = round_trip(task_graph(("a", "b", 2.5), ("a", "c")))
    assert [(node["name"], node["cost_us"], node.get("inputs")) for node in result.graph["nodes"]] == [
        *(("a", 2, None), ("b", 1.5, ["a:0"]), ("c", 0, ["a:1"]))
    ]
    assert ([output["shape"] for output in result["a"]["outputs"]], result.graph["outputs"]) == ([[3], [0]], ["b", "c"])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (task_graph(("a", "aa")), r"task_graph\.dependencies\.0: there is no task 'aa'; did you mean 'a'"),
        (task_graph(cost="slow"), r"task_graph\.tasks\.1\.cost"),
        (task_graph(("a", "b", float("nan"))), r"task_graph\.dependencies\.0\.size"),
        ({"task_graph": []}, "task_graph: must be an object"),
    ],
)
def test_a_fault_of_a_dagbench_graph_names_its_field(graph, message):
    with pytest.raises(InvalidGraphError, match=message):
        load(graph)


def test_limits():
    graph = sketch("leaf Task")
    for depth in range(25):
        graph = sketch(f"n{depth} If", **{f"n{depth}": {"subgraphs": {"f": graph}}})
    with pytest.raises(LimitExceededError, match="node 'n0': subgraphs are nested more than 24 deep"):
        load(graph)
    assert run(graph["nodes"][0]["subgraphs"]["f"]).report.optimize.nodes_after == 25
    with pytest.raises(LimitExceededError, match="more than 5 nodes"):
        load(graph, Limits(nodes=5))
    with pytest.raises(LimitExceededError, match="node 'c': its value is over"):
        load(sketch("c Const", c={"value": 0, "outputs": [{"shape": [2**40]}]}))
