"""Whatever is returned is judged with the options that users have, with the runtime's optimizations off and on."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphmill
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.protocol import UNOPTIMIZED
from tests.support.rewriting import parse

RNG = np.random.default_rng(0)
WEIGHTS = RNG.integers(0, 256, (256, 8, 16), "uint8")
SCALES = RNG.uniform(0.01, 0.02, 256 * 8).astype("float16")


def in_blocks(scales):
    """On some CPUs, the runtime's prepacking gives zeros if a Cast computes the scales and is not folded."""
    cast = "Cast <to = 1>" if scales.dtype == "float16" else None
    product = "com.microsoft.MatMulNBits <K = 256, N = 256, bits = 4, block_size = 32, accuracy_level = 4>"
    body = f"t = {cast}(s) y = {product}(x, w, t)" if cast else f"y = {product}(x, w, s)"
    model = parse(f"g (float[4, 256] x) => (float[4, 256] y) {{ {body} }}")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (WEIGHTS, scales), "ws"))
    return model


def test_a_fault_that_only_prepacking_shows_is_found():
    feed, options = {"x": RNG.normal(size=(4, 256)).astype("float32")}, onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    models = in_blocks(SCALES.astype("float32")), in_blocks(SCALES)
    right, seen = (onnxruntime.InferenceSession(m.SerializeToString(), options).run(None, feed)[0] for m in models)
    is_wrong_for_users = not np.allclose(seen, right, rtol=0, atol=1e-4 * np.abs(right).max())
    assert (graphmill.compare(*models, samples=feed).status == "failed") == is_wrong_for_users


@pytest.mark.parametrize(
    ("broken", "status"), [("", "passed"), ("001.onnx", "inconclusive"), ("partitioned.onnx", "inconclusive")]
)
def test_parts_are_also_run_at_the_default_level(broken, status, tmp_path, monkeypatch):
    usual = JobRuntime.open

    def open_badly(self, model, name, settings, **options):
        if settings != UNOPTIMIZED and getattr(model, "name", None) == broken:
            raise RunError("a fusion fails")
        return usual(self, model, name, settings, **options)

    monkeypatch.setattr(JobRuntime, "open", open_badly)
    onnx.save(parse("g (float[4] x) => (float[4] y) { a = Sin(x) y = Cos(a) }"), tmp_path / "in.onnx")
    report = graphmill.run(tmp_path / "in.onnx", {"partition": {"by": "stages", "count": 2}}, tmp_path / "out")
    assert report.partition.verification.status == status
    assert broken in (report.partition.verification.reason or "")
