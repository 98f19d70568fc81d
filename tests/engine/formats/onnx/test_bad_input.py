import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.formats import load_model
from graphmill.engine.formats.onnx import external_files
from graphmill.engine.job import JobFiles, Limits
from tests.support.rewriting import parse

WEIGHT = np.arange(2000, dtype="float32")


def weighted():
    model = parse("g (float[2000] x) => (float[2000] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(WEIGHT, "w"))
    return model


def graph(body):
    return parse(f"g (float[2] x) => (float[2] y) {{ {body} }}").SerializeToString()


def refer_to(folder, location, **entries):
    model = weighted()
    tensor = model.graph.initializer[0]
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=value)
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def weight_of(files):
    return next(iter(load_model(files).graph.constants)).array()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (weighted().SerializeToString()[:3000], "truncated"),
        (b"\x08\x08", "holds no ONNX graph"),
        (b"hello, world\n", "not an ONNX model"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR", "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"PK\x03\x04\x00\x00", "zip archive"),
        (b"<!DOCTYPE html><title>Sign in</title>", "web page"),
        (b"<ir_version: 8>\ng (float[2] x) => (float[2] y) { y = Neg(x }", "line: 2"),
        (b"ir_version: 8\ngraph { nod {} }", "2:9"),
        (graph("[p] a = Neg(b)  [q] b = Abs(a)  y = Add(x, b)"), "cycle: 'q' -> 'p' -> 'q'"),
        (graph("[sum] y = Add(x, ghost)"), "node 'sum' .* dangling input.*'ghost'"),
        (graph("z = Neg(x)"), "output 'y' is dangling"),
        (graph("y = Neg(x)  y = Abs(x)"), "'y' is defined twice"),
        (graph("[sum] y = Add(x)"), "node 'sum' .* cannot have 1 inputs"),
        (graph("[c] y = Cast(x)"), "node 'c' .* attribute 'to'"),
        (graph("k = Constant<value=float[3] {1, 2}>()  y = Add(x, k)"), "3 elements, but has 2"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_the_message_names_the_cause(tmp_path, content, cause):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(InvalidGraphError, match=cause):
        load_model(JobFiles(tmp_path / "model"))


def test_a_function_that_calls_itself_is_refused(tmp_path):
    (tmp_path / "model").write_text("""
    <ir_version: 9, opset_import: ["" : 18, "l" : 1]>
    g (float[2] x) => (float[2] y) { y = l.F(x) }
    <domain: "l", opset_import: ["l" : 1]> F (a) => (b) { b = l.F(a) }""")
    with pytest.raises(InvalidGraphError, match="'F' calls itself"):
        load_model(JobFiles(tmp_path / "model"))


@pytest.mark.parametrize(
    ("limits", "cause"), [(Limits(nodes=0), "0 nodes"), (Limits(tensor_bytes=100), "'w' declares")]
)
def test_limits(tmp_path, limits, cause):
    onnx.save(weighted(), tmp_path / "model.onnx")
    with pytest.raises(LimitExceededError, match=cause):
        load_model(JobFiles(tmp_path / "model.onnx"), limits)


@pytest.mark.parametrize("location", ["sub/w.bin", "./sub/w.bin", "sub\\w.bin"])
def test_external_data_is_found_beside_the_model_or_by_uploaded_name(tmp_path, location):
    model = refer_to(tmp_path, location, offset="8")
    (tmp_path / "sub").mkdir()
    (data := tmp_path / "sub/w.bin").write_bytes(bytes(8) + WEIGHT.tobytes())
    assert external_files(model) == {location: data}
    for uploaded in (None, {"w.bin": data}, {"sub/w.bin": data}):
        assert np.array_equal(weight_of(JobFiles(model, uploaded)), WEIGHT)


def test_an_upload_never_falls_back_on_the_folder(tmp_path):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    with pytest.raises(InvalidGraphError, match=r"'w\.bin' is missing"):
        load_model(JobFiles(refer_to(tmp_path, "w.bin"), {}))


@pytest.mark.parametrize("location", ["../w.bin", "a/../../w.bin", "..\\w.bin", "{outside}", "C:\\w.bin", "link.bin"])
def test_external_data_never_leaves_the_folder(tmp_path, location):
    (outside := tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    model = refer_to(tmp_path / "inner", location.format(outside=outside))
    (tmp_path / "inner/link.bin").symlink_to(outside)
    with pytest.raises(InvalidGraphError, match="outside the model's folder"):
        load_model(JobFiles(model))


@pytest.mark.parametrize(
    ("entries", "cause"),
    [({"offset": "4"}, "truncated"), ({"offset": "x"}, "not a number"), ({"length": "4096"}, "but has 4,096")],
)
def test_external_data_must_fit(tmp_path, entries, cause):
    (tmp_path / "w.bin").write_bytes(WEIGHT.tobytes())
    with pytest.raises(InvalidGraphError, match=cause):
        load_model(JobFiles(refer_to(tmp_path, "w.bin", **entries)))


def test_external_data_needs_a_location(tmp_path):
    model = weighted()
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InvalidGraphError, match="'w' is marked as external data, but has no location"):
        load_model(JobFiles(tmp_path / "model.onnx"))
