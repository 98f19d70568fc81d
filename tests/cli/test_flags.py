import pytest

from graphmill.cli.flags import build_spec, errors_naming_flags
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.spec import parse_spec


@pytest.mark.parametrize(
    ("text", "name", "dims"),
    [
        ("x:1,3,224,224", "x", [1, 3, 224, 224]),
        ("input:0:1,3", "input:0", [1, 3]),
        ("x=1x3X8", "x", [1, 3, 8]),
        (" x: [1, 3] ", "x", [1, 3]),
        ("x:(4,)", "x", [4]),
        ("scalar:", "scalar", []),
    ],
)
def test_shapes_are_read_as_people_type_them(text, name, dims):
    assert build_spec(input_shape=[text]) == {"input_shapes": {name: dims}}


@pytest.mark.parametrize("text", ["1,3", "x:1,,3", "x:-1,3", "x:batch,3", "x:1.5", ":1"])
def test_a_faulty_shape_is_named(text):
    with pytest.raises(InvalidSpecError, match="is not a shape"):
        build_spec(sample_shape=[text])


@pytest.mark.parametrize("text", ["x:1,?,width", "x=[1, None, 'width']", "x:1,-1,width"])
def test_an_input_shape_may_keep_and_name_dims(text):
    assert build_spec(input_shape=[text]) == {"input_shapes": {"x": [1, None, "width"]}}


def test_a_constant_is_json_or_text():
    given = ["sr=16000", "cache=False", "mean=[0.5, -1]", "language=en"]
    expected = {"sr": 16000, "cache": False, "mean": [0.5, -1], "language": "en"}
    assert build_spec(constant=given) == {"constants": expected}


def test_each_interface_flag_sets_its_key():
    flags = {"dim": ["batch = 1"], "rename": ["in:0=x"], "io_type": ["ids:int32"], "inputs": ["a"], "rebatch": "8"}
    assert build_spec(**flags, external_data=False, compress="size", benchmark=True, target="coreml") == {
        "dims": {"batch": 1},
        "rename": {"in:0": "x"},
        "io_types": {"ids": "int32"},
        "inputs": ["a"],
        "rebatch": 8,
        "external_data": False,
        "compress": {"goal": "size"},
        "benchmark": True,
        "target": "coreml",
    }


@pytest.mark.parametrize(
    ("flags", "start"),
    [
        ({"streams": 0}, "--streams: "),
        ({"stages": 0}, "--stages: "),
        ({"order": "best"}, "--order"),
        ({"opset": 0}, "--opset: "),
        ({"dim": ["batch=many"]}, "--dim batch: "),
        ({"rebatch": "0"}, "--rebatch: must be a name or a number from 1"),
        ({"target": '{"opps": []}'}, "--target opps: unknown key"),
        ({"spec_file": '{"streams": {"count": 0}}'}, "spec.streams.count: "),
    ],
)
def test_a_mistake_in_a_flag_names_the_flag(flags, start):
    spec = build_spec(**flags)
    with pytest.raises(InvalidSpecError) as raised, errors_naming_flags(spec):
        parse_spec(spec)
    assert str(raised.value).startswith(start)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_flags_override_only_their_own_fields_of_the_file(tmp_path, encoding):
    (file := tmp_path / "spec.json").write_text(
        '{"streams": {"count": 2, "sync_us": 1},\r\n"optimize": true}', encoding
    )
    spec = build_spec(str(file), streams=4, skip=["a,b", "c"], no_verify=True, settings=["streams.strategy=single"])
    assert spec == {
        "streams": {"count": 4, "sync_us": 1, "strategy": "single"},
        "optimize": {"skip": ["a", "b", "c"]},
        "verify": False,
    }


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"spec_file": '{\n"a" 1}'}, "line 2"),
        ({"spec_file": "absent.json"}, "absent.json: No such file"),
        ({"settings": ["verify"]}, "FIELD=VALUE"),
        ({"no_optimize": True, "opset": 21}, "contradicts"),
    ],
)
def test_faulty_flags_are_named(flags, cause):
    with pytest.raises(InvalidSpecError, match=cause):
        build_spec(**flags)
