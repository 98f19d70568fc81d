"""Helpers for the tests of the rules that tune a model for a runtime."""

from tests.support import judge
from tests.support.rewriting import run_spec

ORT = {"target": "onnxruntime"}
ONE_THREAD = {"target": {"extends": "onnxruntime", "threads": 1}}


def tuned(model, spec=ORT, feeds=None):
    """Runs a job without our own verification, and fails unless the judge finds the result equivalent."""
    result = run_spec(model, {"verify": False} | spec)
    if result.report.optimize:
        assert result.report.optimize.failed_rules == {}
        assert result.report.optimize.looping_rules == []
    assert judge.fault(model, result.model, feeds or judge.generated_feeds(model), 1e-5) is None
    return result
