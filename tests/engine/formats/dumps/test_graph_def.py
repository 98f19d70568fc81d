"""Binary GraphDefs. They are encoded here field by field, without the reader's schema."""

import struct
from pathlib import Path

import numpy as np
import pytest

import graphmill
from graphmill.engine.errors import InvalidGraphError
from tests.support.stateful import load, round_trip, run


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *content):
    if content and isinstance(content[0], int):
        return b"".join(varint(number << 3) + varint(item) for item in content)
    if content and isinstance(content[0], float):
        return b"".join(varint(number << 3 | 5) + struct.pack("<f", item) for item in content)
    data = b"".join(item.encode() if isinstance(item, str) else item for item in content)
    return varint(number << 3 | 2) + varint(len(data)) + data


def node(name, op, *inputs, number=1, **attrs):
    entries = [field(5, field(1, key), field(2, value)) for key, value in attrs.items()]
    return field(number, field(1, name), field(2, op), *(field(3, source) for source in inputs), *entries)


def const(dtype, size, data):
    return node("c", "Const", value=field(8, field(1, dtype), field(2, field(2, field(1, size))), data))


TEXT = r"""
node { name: "x" op: "Placeholder"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: -1 } dim { size: 3 } } } } }
node { name: "é" op: "Custom" input: "x" input: "^x"
  attr { key: "b" value { b: false } }
  attr { key: "empty" value { list { } } }
  attr { key: "f" value { f: 0.1 } }
  attr { key: "func" value { func { name: "body" attr { key: "T" value { type: DT_INT64_REF } } } } }
  attr { key: "i" value { i: 0 } }
  attr { key: "ints" value { list { i: [1, -2] } } }
  attr { key: "s" value { s: "\377" } }
  attr { key: "shapes" value { list { shape { unknown_rank: true } shape { } } } }
  attr { key: "types" value { list { type: [DT_HALF, DT_BOOL] } } } }
library { function {
  signature { name: "body" input_arg { name: "a" type: DT_FLOAT } is_stateful: true }
  node_def { name: "n" op: "Neg" input: "a" attr { key: "T" value { placeholder: "T" } } }
  ret { key: "out" value: "n:y:0" } } }
versions { producer: 27 }
"""
SIGNATURE = field(1, field(1, "body"), field(2, field(1, "a"), field(3, 1)), field(17, 1))
FUNCTION = SIGNATURE + node("n", "Neg", "a", number=3, T=field(9, "T")) + field(4, field(1, "out"), field(2, "n:y:0"))
FIRST = node("x", "Placeholder", shape=field(7, field(2, field(1, -1)), field(2, field(1, 3))), dtype=field(6, 1))
ATTRIBUTES = {
    "types": field(1, field(6, 19, 10)),
    "shapes": field(1, field(7, field(3, 1)), field(7)),
    "s": field(2, b"\xff"),
    "ints": field(1, field(3, varint(1), varint(-2))),
    "i": field(3, 0),
    "func": field(10, field(1, "body"), field(2, field(1, "T"), field(2, field(6, 109)))),
    "f": field(4, 0.1),
    "empty": field(1),
    "b": field(5, 0),
}
BINARY = FIRST + node("é", "Custom", "x", "^x", **ATTRIBUTES) + field(2, field(1, FUNCTION)) + field(4, field(1, 27))


def test_the_binary_form_gives_the_graph_of_the_text_form():
    assert round_trip(BINARY).graph == round_trip(TEXT).graph


@pytest.mark.parametrize(
    ("dtype", "data", "expected"),
    [
        (1, field(4, np.float32([0.1, -2, 3]).tobytes()), np.float32([0.1, -2, 3])),
        (1, field(5, np.float32([0.1, np.inf, np.nan]).tobytes()), np.float32([0.1, np.inf, np.nan])),
        (1, field(5, -0.0, 0.1), np.float32([-0.0, 0.1, 0.1])),
        (2, field(6, np.float64([0.1]).tobytes()), np.float64([0.1] * 3)),
        (3, field(7, -1, 2, 3), np.int32([-1, 2, 3])),
        (9, field(10, varint(-(2**53) - 1)), np.int64([-(2**53) - 1] * 3)),
        (10, field(11, 1, 0), np.array([True, False, False])),
        (19, field(13, 15360), np.ones(3, "float16")),
        (23, field(17, 2**64 - 1), np.uint64([2**64 - 1] * 3)),
        (1, field(5, (np.arange(1000, dtype="f") / 7).tobytes()), np.arange(1000, dtype="f") / 7),
    ],
    ids=lambda item: str(item.dtype) if isinstance(item, np.ndarray) else "",
)
def test_constants(dtype, data, expected):
    array = load(round_trip(const(dtype, expected.size, data)).graph).graph.outputs[0].array()
    assert (array.dtype, array.tobytes()) == (expected.dtype, expected.tobytes())


def test_what_a_newer_release_adds_is_kept_by_number():
    result = round_trip(node("a", "Custom", kind=field(11, "new"), T=field(6, 40)) + field(9, 7))
    assert (result["a"]["attrs"], result.graph["attrs"]) == ({"T": "datatype_40", "kind": "new"}, {"field_9": 7})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (BINARY[:30], "truncated, or is not a TensorFlow GraphDef: the field at byte 0 needs"),
        (BINARY[:-1], "truncated, or is not a TensorFlow GraphDef"),
        (FIRST + field(1, b"\x0a\x7f"), "corrupt, or is not a TensorFlow GraphDef"),
        (FIRST + field(1, field(1, "a")), "^node 'a': it needs a name and an op"),
        (const(1, 3, field(4, bytes(8))), "node 'c'.*8 bytes"),
        (field(1, 1) + field(2, field(1, field(4, "serve")), field(2, BINARY)), "SavedModel: freeze it"),
        (field(1, 1) + field(2, field(2, BINARY)), "SavedModel: freeze it"),
        (b"saved_model_schema_version: 1\nmeta_graphs { }", "SavedModel: freeze it"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_bad_files_are_explained(content, message):
    with pytest.raises(InvalidGraphError, match=message):
        run(content)


def test_the_folder_of_a_saved_model_is_explained(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(InvalidGraphError, match="the folder is a TensorFlow SavedModel"):
        graphmill.run(tmp_path, {}, tmp_path / "out")


def test_a_variable_is_read_with_its_dtype(tmp_path):
    path = Path(__file__).parents[3] / "faults/read_variable_dtype.pbtxt"
    report = graphmill.run(path, {"optimize": False, "memory": {}}, tmp_path)
    assert {row.producer: row.bytes for row in report.memory.buffers}["r"] == 1024
    assert round_trip(path.read_text())["r"]["outputs"] == [{"dtype": "float32", "shape": [256]}]


@pytest.mark.parametrize(
    ("op", "key", "dtype"),
    [
        ("Shape", "out_type", "int64"),
        ("ArgMax", "output_type", "int64"),
        ("GatherV2", "Tparams", "int64"),
        ("Less", "T", "bool"),
    ],
)
def test_other_ops_state_their_dtype_in_other_attributes(op, key, dtype):
    result = round_trip(node("a", op, **{key: field(6, 9), "_output_shapes": field(1, field(7))}))
    assert result["a"]["outputs"] == [{"dtype": dtype, "shape": []}]
