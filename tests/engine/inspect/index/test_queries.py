import json
import subprocess
import sys

import onnx
import pytest

import graphmill
from tests.support.rewriting import parse
from tests.support.stateful import sketch

GRAPH = sketch(
    "x Data; v Variable; net/a Pair x; net/b Relu net/a:1; set Assign v net/b; call If x ^net/a; end Neg call",
    call={"subgraphs": {"then": sketch("p Neg net/b; q Relu p")}, "attrs": {"note": "n" * 500}, "engine": "cpu"},
)


def opened(folder, graph):
    (folder / "graph.json").write_text(json.dumps(graph))
    return graphmill.open_graph(folder / "graph.json")


@pytest.fixture
def graph(tmp_path):
    return opened(tmp_path, GRAPH)


def names(nodes):
    return " ".join(node.name for node in nodes)


def test_summary(graph):
    summary = graph.summary()
    assert (summary.nodes, summary.data_edges, summary.control_edges, summary.subgraphs, summary.depth) == (
        9,
        8,
        1,
        1,
        5,
    )
    assert summary.ops["Relu"] == 2
    assert [names(values) for values in (summary.inputs, summary.outputs, summary.variables)] == [
        "x:0",
        "set:0 end:0",
        "v:0",
    ]


def test_relatives_follow_data_control_and_captures(graph):
    assert names(graph.starts()) == "x v"
    assert names(graph.ancestors("end")) == "x net/a net/b call"
    assert names(graph.ancestors("q")) == "x net/a net/b p"
    assert names(graph.descendants("net/b")) == "set call end"
    assert names(graph.descendants("v", "p")) == "set end q"
    with pytest.raises(graphmill.GraphmillError, match="no node 'z'"):
        graph.ancestors("z")


def test_find(graph):
    assert names(graph.find(op="Relu")) == "net/b q"
    assert names(graph.find(name="net/*")) == "net/a net/b"
    assert [node.owner for node in graph.find("Re*", "?")] == ["call"]


def test_one_node(graph):
    call = graph.node("call")
    assert (call.after, call.marks, call.subgraphs) == (["net/a"], {"engine": "cpu"}, {"then": 2})
    assert (call.inputs[0].producer, call.inputs[0].shape, len(call.attrs["note"])) == ("x", [2, 2], 203)
    assert graph.node("net/a").before == ["call"]
    assert graph.node("net/b").outputs[0].readers == ["set", "p"]


def test_orders(graph):
    assert names(graph.order("dfs")) == "x net/a net/b call p q end v set"
    assert [tuple(dict(edge).values()) for edge in graph.edges("dfs")[:4]] == [
        ("data", "x", 0, "net/a", 0),
        ("data", "net/a", 1, "net/b", 0),
        ("data", "x", 0, "call", 0),
        ("control", "net/a", None, "call", None),
    ]


def test_dot_has_ports_dashed_control_edges_and_clusters(graph):
    lines = graph.dot().splitlines()
    assert 'n2:o1 -> n3:i0 [label="float32[2,2]"];' in lines
    assert "n2 -> n5 [style=dashed];" in lines
    assert 'subgraph cluster_1 { label="call: then";' in lines


def test_dot_keeps_names_as_text(tmp_path):
    dot = opened(tmp_path, {"name": 'g"\\', "nodes": [{"name": '"]; {a|<b>}\\\n&lt;', "op": "NoOp"}]}).dot()
    assert dot.splitlines()[0] == r'digraph "g\"\\" {'
    assert dot.splitlines()[2] == r'n0 [label="{\"]; \{a\|\<b\>\}\\ &amp;lt;\nNoOp}"];'


def test_an_onnx_model_has_inferred_types(tmp_path):
    model = parse("g (float[N, 2] x) => (float[N, 2] z) <float[2] w = {1, 2}> { [add] y = Add(x, w) z = Relu(y) }")
    onnx.save(model, tmp_path / "model.onnx")
    graph = graphmill.open_graph(tmp_path / "model.onnx")
    add = graph.node("add")
    assert [(value.kind, value.shape) for value in add.inputs + add.outputs] == [
        ("input", ["N", 2]),
        ("constant", [2]),
        ("computed", ["N", 2]),
    ]
    assert (names(graph.starts()), names(graph.summary().inputs)) == ("add", "x")


def test_answering_loads_no_model_library():
    code = "import sys, graphmill.api.queries; print([m for m in ('numpy', 'onnx') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
