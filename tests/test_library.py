"""`graphmill.optimize`, `graphmill.compare` and `graphmill.open_parts`."""

import copy
import gc
import pickle
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import graphmill
from graphmill.client import ServerError
from graphmill.demo import example_model
from graphmill.engine.pipeline import rare_collections
from tests.support.rewriting import parse
from tests.support.verifying import with_weights

CHAIN = "g (float[n,8] x) => (float[n,8] y) {{ a = MatMul(x, w) b = {}(a) c = Sin(b) y = Mul(c, c) }}"


def chain(op="Tanh"):
    return with_weights(CHAIN.format(op), w=(8, 8))


@pytest.mark.parametrize("kind", ["proto", "bytes", "path"])
def test_optimize_returns_a_model_and_leaves_its_argument(kind, tmp_path):
    model = example_model()
    onnx.save(model, tmp_path / "in.onnx")
    result = graphmill.optimize(
        {"proto": model, "bytes": model.SerializeToString(), "path": tmp_path / "in.onnx"}[kind]
    )
    assert model == example_model() == onnx.load(tmp_path / "in.onnx")
    assert len(result.model.graph.node) == result.report.optimize.nodes_after < len(model.graph.node)
    assert str(result.report).startswith("Verification passed\n")


def test_a_result_with_external_data_is_loaded_and_saved_whole(tmp_path):
    model = with_weights("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=(64, 64))
    result = graphmill.optimize(model, {"external_data": True})
    result.save(tmp_path / "m.onnx")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.onnx.data"]
    for loaded in (result.model, onnx.load(tmp_path / "m.onnx")):
        assert loaded.graph.initializer[0].raw_data == model.graph.initializer[0].raw_data
    with pytest.raises(graphmill.GraphmillError, match="pass the model's path"):
        graphmill.optimize(onnx.load(tmp_path / "m.onnx", load_external_data=False))


@pytest.mark.parametrize("samples", [{"x": np.ones((3, 8))}, [{"x": np.ones((3, 8))}, {"x": [[0] * 8]}]])
def test_samples_may_be_arrays(samples):
    verification = graphmill.optimize(chain(), samples=samples).report.verification
    assert (verification.samples, verification.runs[0]) == (len(samples), {"x": [3, 8]})


def test_compare_pairs_a_renamed_pinned_and_retyped_interface():
    spec = {"rename": {"x": "image", "y": "z"}, "dims": {"n": 3}, "io_types": {"y": "float16"}}
    comparison = graphmill.compare(chain(), graphmill.optimize(chain(), spec).model)
    assert (comparison.status, comparison.runs[0], len(comparison.notes)) == ("passed", {"x": [3, 8]}, 5)


def test_compare_gives_the_error_the_cosine_and_the_first_tensor_that_differs():
    feed = {"x": np.full((1, 8), 40, "float32")}
    comparison = graphmill.compare(chain(), chain("Relu"), samples=feed)
    first, second = (
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0].ravel()
        for model in (chain(), chain("Relu"))
    )
    (found,) = comparison.outputs
    assert (comparison.status, comparison.first_divergence.name, found.agrees) == ("failed", "b", False)
    assert 1 >= found.max_error >= np.abs(first - second).max() - 1e-6
    assert 0 <= found.cosine <= first @ second / np.linalg.norm(first) / np.linalg.norm(second) + 1e-6
    assert graphmill.compare(chain(), chain("Relu"), atol=1).status == "passed"


def test_a_name_that_another_tool_reused_is_not_where_the_models_part():
    first = parse("g (float[8] x) => (float[8] y) { a = Neg(x) b = Neg(a) c = Abs(b) d = Sin(c) y = Exp(d) }")
    second = parse("g (float[8] x) => (float[8] y) { a = Identity(x) c = Abs(a) d = Cos(c) y = Exp(d) }")
    assert graphmill.compare(first, second).first_divergence.name == "d"


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ("y = Abs(x)", "s = Shape(x) y = Reshape(x, s)", "failed"),
        ("y = Abs(x)", "y = com.vendor.Abs(x)", "failed"),
        ("y = com.vendor.Abs(x)", "y = Abs(x)", "skipped"),
        ("z = Sub(x, x) y = Div(z, z)", "z = Sub(x, x) y = Div(z, z)", "inconclusive"),
    ],
)
def test_compare_says_when_it_cannot_tell(first, second, status):
    models = [parse(f"g (float[8] x) => (float[8] y) {{ {nodes} }}") for nodes in (first, second)]
    assert graphmill.compare(*models).status == status


def test_open_parts_runs_a_partition(tmp_path):
    onnx.save(chain(), tmp_path / "in.onnx")
    engines = [{"name": "npu", "ops": ["MatMul", "Sin"]}, {"name": "cpu"}]
    report = graphmill.run(tmp_path / "in.onnx", {"partition": {"by": "engine", "engines": engines}}, tmp_path / "out")
    parts, feed = graphmill.open_parts(tmp_path / "out"), {"x": np.ones((2, 8), "float32")}
    outputs = parts.run(feed)
    assert (len(report.partition.clusters), list(outputs)) == (4, ["y"])
    np.testing.assert_allclose(
        outputs["y"], onnxruntime.InferenceSession(tmp_path / "in.onnx").run(None, feed)[0], 1e-5
    )
    with pytest.raises(graphmill.GraphmillError, match="lacks the input 'x'"):
        parts.run({})
    for wrong in ({"x": np.ones((2, 7), "float32")}, {"x": np.ones((2, 8))}, {"x": "text"}, None):
        with pytest.raises(graphmill.GraphmillError):
            parts.run(wrong)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(parts)).run(feed)["y"], outputs["y"])
    for name in ("parts/001.onnx", "report.json"):
        for damage in (lambda path: path.write_text("damaged"), lambda path: path.unlink()):
            damage(tmp_path / "out" / name)
            with pytest.raises(graphmill.GraphmillError, match="cannot be opened"):
                graphmill.open_parts(tmp_path / "out")


@pytest.mark.parametrize("small_bytes", [0, 2**20])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
def test_the_copy_of_a_result_outlives_it(duplicate, small_bytes, monkeypatch, tmp_path):
    monkeypatch.setattr("graphmill.in_memory._SMALL_BYTES", small_bytes)
    model = with_weights("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=(64, 64))
    result = duplicate(graphmill.optimize(model, {"external_data": True, "verify": False}))
    result.save(tmp_path / "m.onnx")
    for loaded in (result.model, onnx.load(tmp_path / "m.onnx")):
        assert loaded.graph.initializer[0].raw_data == model.graph.initializer[0].raw_data


def test_a_result_outlives_a_fork_on_either_side():
    program = """
import os, sys, graphmill, graphmill.in_memory
from graphmill.demo import example_model
graphmill.in_memory._SMALL_BYTES = 0
for_parent, for_child = (graphmill.optimize(example_model(), {"verify": False}) for _ in range(2))
dropped, tell = os.pipe()
if os.fork() == 0:
    os.read(dropped, 1)
    sys.exit(not for_child.model.graph.node)
del for_child
os.write(tell, b"!")
assert os.wait()[1] == 0 and for_parent.model.graph.node
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


def test_an_error_from_the_server_can_cross_to_another_process():
    error = pickle.loads(pickle.dumps(ServerError("the queue is full", "queue_full", 429)))
    assert (str(error), error.code, error.status) == ("the queue is full", "queue_full", 429)


def test_overlapping_calls_restore_the_thresholds_of_the_collector():
    thresholds, calls = gc.get_threshold(), [rare_collections(), rare_collections()]
    for call in calls:
        call.__enter__()
    assert gc.get_threshold() != thresholds
    for call in calls:
        call.__exit__(None, None, None)
    assert gc.get_threshold() == thresholds


def test_the_figures_after_compression_describe_the_returned_model():
    model = with_weights("g (float[1,256] x) => (float[1,256] y) { y = MatMul(x, w) }", w=(256, 256))
    result = graphmill.optimize(model, {"compress": {"goal": "size"}})
    figures, graph = result.report.optimize, result.model.graph
    assert figures.after.bytes < result.model.ByteSize() < figures.lossless.bytes == 4 * 256 * 256
    assert figures.nodes_after == len(graph.node) > sum(figures.lossless.ops.values())


def test_a_result_cannot_be_saved_as_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu(x) }'
    )
    with pytest.raises(graphmill.GraphmillError, match=r"cannot be written to \., which is not a regular file"):
        graphmill.optimize(model, {"verify": False}).save(".")
