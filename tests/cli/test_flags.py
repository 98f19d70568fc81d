import pytest

from graphmill.cli.flags import build_spec
from graphmill.engine.errors import InvalidSpecError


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
