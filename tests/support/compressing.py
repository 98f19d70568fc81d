"""Runs compression jobs, and judges their results with plain ONNX Runtime."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime

import graphmill
from tests.support.rewriting import Result


def draw(feed, count, seed=0):
    rng = np.random.default_rng(seed)
    return [feed(rng) for _ in range(count)]


def compressed(model, samples, spec=None, progress=None, status="compressed", **compress):
    """Runs a job with the goal `size` and without verification, unless the arguments say otherwise.

    It fails if nothing was compressed, unless that is the expected `status`.
    """
    spec = {"verify": False, "compress": {"goal": "size", **compress}, **(spec or {})}
    with TemporaryDirectory() as name:
        source, path, out = Path(name, "in.onnx"), Path(name, "samples.npz"), Path(name, "out")
        onnx.save(model, source)
        np.savez(path, **{f"{at}/{key}": array for at, feed in enumerate(samples) for key, array in feed.items()})
        report = graphmill.run(source, spec, out, samples=path if samples else None, progress=progress)
        result = onnx.load(out / "model.onnx")
    onnx.checker.check_model(result, full_check=True)
    assert report.compress.status == status, report.compress.reason
    return Result(result, report)


def deployed(model, saved_as=""):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = str(saved_as)
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def mean_cosine(original, result, feeds):
    """Returns the mean cosine of the worst output, or NaN if an output is not finite."""
    sessions, cosines = (deployed(original), deployed(result)), []
    for feed in feeds:
        wanted, got = ([array.astype("f8").ravel() for array in session.run(None, feed)] for session in sessions)
        cosines.append([a @ b / np.sqrt((a @ a) * (b @ b)) for a, b in zip(wanted, got, strict=True)])
    return np.mean(cosines, axis=0).min()


def warning_codes(result):
    return [warning.code for warning in result.report.warnings]
