import numpy as np
import pytest

from graphmill.engine.errors import GraphmillError, InvalidGraphError
from tests.support.dumps import FILES, GE_ONNX, GE_PROTO, PACKED, TENSORFLOW
from tests.support.stateful import load, round_trip, run


def test_tensorflow():
    result = round_trip(TENSORFLOW)
    assert (result.graph["dialect"], result.graph["outputs"]) == ("tensorflow", ["init"])
    assert result.graph["attrs"] == {"versions": {"producer": 21}}
    assert result["init"]["after"] == ["wé/Assign"]
    assert result["wé"]["outputs"] == [{"dtype": "float32", "shape": [2]}]
    assert result["wé"]["attrs"] == {"dtype": "float32", "shape": [2], "_device": "/cpu:0"}
    assert result["c"]["value"] == [1, -2]
    assert result["minus"]["attrs"] == {
        "T": "float32",
        "future": {"new_kind": {"level": "HIGH"}},
        "mixed": [1, 2.5, "-Infinity"],
    }


def test_an_initializer_loses_its_assign():
    result = run(TENSORFLOW, {"outputs": ["wé/Assign"]})
    assert (result.names, result.graph["outputs"]) == (["c", "minus", "wé"], ["wé:0"])
    assert result.report.verification.status == "passed"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ("dtype: DT_INT32", np.zeros(3, "int32")),
        ("dtype: DT_FLOAT float_val: -0", np.full(3, -0.0, "float32")),
        ("dtype: DT_INT64 int64_val: 1 int64_val: -9007199254740993", np.array([1, -(2**53) - 1, -(2**53) - 1])),
        ("dtype: DT_HALF half_val: 15360", np.ones(3, "float16")),
        ("dtype: DT_BOOL bool_val: [true, false, true]", np.array([True, False, True])),
        ("dtype: DT_DOUBLE double_val: [nan, 1, 2]", np.array([np.nan, 1, 2])),
    ],
)
def test_tensorflow_constants(fields, expected):
    tensor = f"tensor {{ {fields} tensor_shape {{ dim {{ size: 3 }} }} }}"
    graph = round_trip(f'node {{ name: "c" op: "Const" attr {{ key: "value" value {{ {tensor} }} }} }}').graph
    array = load(graph).graph.outputs[0].array()
    assert (array.dtype, array.tobytes()) == (expected.dtype, expected.tobytes())


def test_ge_proto():
    result = round_trip(GE_PROTO)
    assert (result.graph["dialect"], result.graph["outputs"]) == ("ge", ["set:0"])
    assert (result["set"]["after"], result["w"]["value"]) == (["call"], [1, 2])
    conv = result["conv"]
    assert conv["inputs"] == ["a:b:0", "", "w:0"]
    assert conv["outputs"] == [{"dtype": "float32", "shape": [2], "attrs": {"layout": "ND"}}]
    assert [conv[mark] for mark in ("stream_id", "stream_label", "stage", "force_dynamic")] == [2, "left", 0, True]
    assert (conv["attrs"]["pads"], result["v"]["stream_id"]) == ([0, 1], 0)
    assert result["call"]["outputs"] == [{"dtype": "hifloat8"}]
    assert result["call"]["subgraphs"]["body"]["nodes"] == [{"name": "inner", "op": "Task"}]


def test_the_in_place_attribute_of_ge_is_honoured():
    result = run(GE_PROTO)
    assert result.marks("assign_var_name") == {"conv": "v", "act": "v"}
    assert result["conv"]["after"] == ["call"]


def test_ge_onnx():
    result = round_trip(GE_ONNX)
    y = result["y"]
    assert (y["op"], y["inputs"], y["after"], y["stream_id"], y["attrs"]) == (
        "Relu",
        ["split:2"],
        ["x"],
        1,
        {"axis": 0},
    )
    assert result["x"]["outputs"] == [{"dtype": "float16", "shape": [4, 3]}]
    assert result["split"]["outputs"] == [{}, {}, {"dtype": "int32", "shape": [-1, 3]}]
    assert result["body"]["subgraphs"]["graph"]["nodes"] == [{"name": "inner", "op": "Task"}]


@pytest.mark.parametrize("format", FILES)
def test_a_format_is_told_by_content_however_it_was_saved(format):
    text = FILES[format]
    plain = round_trip(text)
    assert plain.report.format == format
    commented = "\n\n# note\n" + text.replace(" {", ": {")
    for variant in ("\ufeff" + text.replace("\n", "\r\n"), commented, commented.replace("\n", "\r")):
        assert round_trip(variant).graph == plain.graph


def test_a_format_can_be_named():
    text = 'debug_info {} node { name: "a" op: "NoOp" }'
    assert run(text, {"format": "tensorflow"}).names == ["a"]
    with pytest.raises(InvalidGraphError, match="the GE model: it has no graph"):
        run(TENSORFLOW, {"format": "ge_proto"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TENSORFLOW + 'node { name: "loop" op: "NextIteration" }', "node 'loop' is a NextIteration"),
        (TENSORFLOW + 'node { name: "c" op: "NoOp" }', "two nodes are named 'c'"),
        (TENSORFLOW.replace('"c:0"', '"d"'), "node 'minus': there is no node 'd'"),
        (TENSORFLOW.replace('"c:0"', '"c:1"'), "node 'minus': 'c:1' has a bad port"),
        (TENSORFLOW.replace('op: "Neg"', "op: 5"), "line 14: node 'minus': its field 'op' holds the wrong kind"),
        (TENSORFLOW.replace('op: "Neg"', 'op = "Neg"'), "line 15 is not protobuf text"),
        (TENSORFLOW[: TENSORFLOW.index('  op: "Neg')], "ends inside the message that opens at line 14"),
        ("node {\n" + "attr {" * 1000, "line 2: messages are nested more than 80 deep"),
        (GE_PROTO.replace('"conv:0"', '"conv:1"'), "node 'act': 'conv:1' has a bad port"),
        (GE_PROTO.replace('subgraph_name: "body"', 'subgraph_name: "gone"'), "op 'call': its subgraph 'gone' is not"),
        (GE_PROTO.replace('subgraph_name: "body"', ""), "no op names graph 'body'"),
        (GE_ONNX.replace(PACKED, '"["'), "node 'split': an output descriptor is not a JSON object"),
    ],
    ids=range(12),
)
def test_a_fault_names_its_node_or_line(text, message):
    with pytest.raises(GraphmillError, match=message):
        load(text)
