"""Helpers for rule tests. They optimize a model given as ONNX text, and judge the result in ONNX Runtime.

assert fires("fuse_softmax", text).ops == ["Softmax"]
declines("fuse_softmax", text_that_a_guard_stops)
"""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx

from graphmill.engine.job import JobFiles
from graphmill.engine.pipeline import run_job
from graphmill.engine.report import Report
from graphmill.engine.rewrite.registry import all_rules
from graphmill.engine.spec import parse_spec
from tests.support import judge


def parse(text, opset=18, ir_version=9):
    """A model from ONNX text, which may leave out the header."""
    header = "" if text.lstrip().startswith("<") else f'<ir_version: {ir_version}, opset_import: ["" : {opset}]>'
    return onnx.parser.parse_model(header + text)


@dataclass
class Result:
    model: onnx.ModelProto
    report: Report

    @property
    def ops(self):
        """The main graph's ops in order, without Constant."""
        return [node.op_type for node in self.model.graph.node if node.op_type != "Constant"]

    @property
    def rules(self):
        return self.report.optimize.rules

    def constant(self, name):
        return next(onnx.numpy_helper.to_array(t) for t in self.model.graph.initializer if t.name == name)


def run_spec(model, spec):
    with TemporaryDirectory() as folder:
        onnx.save(model, Path(folder, "in.onnx"))
        report = run_job(JobFiles(Path(folder, "in.onnx")), parse_spec(spec), Path(folder, "out"))
        return Result(onnx.load(Path(folder, "out", "model.onnx")), report)


def optimized(model, opset=18, feeds=None, tolerance=1e-5, options=None):
    """Optimize a model or its text without our own verification, and fail unless the judge finds it equivalent."""
    model = parse(model, opset) if isinstance(model, str) else model
    result = run_spec(model, {"verify": False, "optimize": options or {}})
    assert result.report.optimize.failed_rules == {}
    assert result.report.optimize.looping_rules == []
    assert judge.fault(model, result.model, feeds or judge.generated_feeds(model), tolerance) is None
    return result


def fires(rules, model, *args, **kwargs):
    """Like `optimized`, and fails unless each named rule fired. `rules` is a name, or several separated by spaces."""
    result = optimized(model, *args, **kwargs)
    for name in _known(rules):
        assert name in result.rules, f"{name} did not fire. The rules that did: {result.rules}"
    return result


def declines(rules, model, *args, **kwargs):
    """Like `optimized`, and fails if a named rule fired. Other rules may still change the model."""
    result = optimized(model, *args, **kwargs)
    for name in _known(rules):
        assert name not in result.rules, f"{name} fired, and the result is {result.ops}"
    return result


def _known(rules):
    """Returns the names as a list. A misspelt name would make `declines` pass always, so it is an error."""
    names = rules.split() if isinstance(rules, str) else list(rules)
    assert names, "name at least one rule"
    assert not (unknown := set(names) - {rule.name for rule in all_rules()}), f"no rule is named {unknown}"
    return names
