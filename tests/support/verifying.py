"""Jobs with verification on, and rules that are wrong on purpose."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

from graphmill.engine.job import JobFiles
from graphmill.engine.pipeline import run_job
from graphmill.engine.rewrite.registry import register
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.spec import parse_spec
from tests.support.rewriting import Result, parse


def verified(model, *rules, spec=None, samples=None, opset=18, limits=None):
    """A job on a model or its text, with extra rules. `samples` is a dict of arrays or a file's bytes."""
    with TemporaryDirectory() as name, register(*rules):
        folder = Path(name)
        onnx.save(parse(model, opset) if isinstance(model, str) else model, folder / "in.onnx")
        if isinstance(samples, bytes):
            (folder / "in.npz").write_bytes(samples)
        elif samples is not None:
            np.savez(folder / "in.npz", **samples)
        files = JobFiles(folder / "in.onnx", samples=None if samples is None else folder / "in.npz")
        report = run_job(files, parse_spec(spec), folder / "out", limits=limits)
        return Result(onnx.load(folder / "out" / "model.onnx"), report)


def verdict(result):
    """The status, and the rules that were rolled back."""
    verification = result.report.verification
    return verification.status, [entry.rule for entry in verification.rolled_back]


def dropping(op):
    """A rule that takes an op for the identity."""

    def drop(node, rewrite):
        return node.inputs[0]

    drop.__name__ = f"drop_{op.lower()}"
    return rule(op)(drop)


def scaling(op, factor):
    """A rule that multiplies an op's result by a number near 1."""

    def scale(node, rewrite):
        if node.changed_by is not None:
            return None
        return rewrite.op(
            "Sum", rewrite.op("Mul", rewrite.like(node, *node.inputs), rewrite.constant(factor, "float32"))
        )

    scale.__name__ = f"scale_{op.lower()}"
    return rule(op, priority=0)(scale)


def with_weights(text, opset=18, **shapes):
    """A model from text, with seeded initializers of these shapes."""
    model, rng = parse(text, opset), np.random.default_rng(0)
    for name, shape in shapes.items():
        values = rng.normal(0, shape[0] ** -0.5, shape).astype("float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model
