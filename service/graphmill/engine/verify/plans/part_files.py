"""Runs the saved parts in order, and the graph of calls, and compares both with the unpartitioned result."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from math import isfinite
from pathlib import Path

from graphmill.engine.errors import VerificationError
from graphmill.engine.formats import load_model
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.job import Job, JobFiles, Limits
from graphmill.engine.report.partition import PartitionReport
from graphmill.engine.report.verification import VerificationReport
from graphmill.engine.runtime.compare import Difference, differences, widest
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.protocol import DEFAULT, UNOPTIMIZED, Settings, Values
from graphmill.engine.runtime.real_float16 import computes_in_float16, round_to_float16
from graphmill.engine.runtime.seeding import is_random, seed_random_ops
from graphmill.engine.spec.verify import VerifySpec
from graphmill.engine.verify.errors import MismatchError, UnverifiableError
from graphmill.engine.verify.onnx.judging import MAX_SHARE_OF_RANGE
from graphmill.engine.verify.stateful.checker import StatefulChecker
from graphmill.engine.workload.cases import Case, uninformative_outputs
from graphmill.engine.workload.feeds import feed_shapes

_FEEDS_AT_DEFAULT_LEVEL = 2


def verify_parts(job: Job, model: Model, report: PartitionReport, feeds: Sequence[Values]) -> VerificationReport:
    """Returns the verdict on the saved files. Raises if they disagree with the model."""
    return _verify_onnx(job, model, report, feeds) if model.dialect == ONNX else _verify_calls(job, model, report)


def _verify_calls(job: Job, model: Model, report: PartitionReport) -> VerificationReport:
    """Compares outputs and final variables with the original's in the reference interpreter, in several orders."""
    try:
        checker = StatefulChecker(job, model)
        return checker.check(load_model(JobFiles(job.artifacts / report.file), _unlimited(job.limits), "json"))
    except UnverifiableError as error:
        return VerificationReport(status="skipped", reason=str(error))
    except MismatchError as error:
        raise VerificationError(f"{report.file} differs from the original: {error}") from None


def _unlimited(limits: Limits) -> Limits:
    """Returns wider limits, because the calls add nodes and a level of nesting to a graph that may be at the limits."""
    return replace(limits, nodes=sys.maxsize, nesting=limits.nesting + 1)


def _verify_onnx(job: Job, model: Model, report: PartitionReport, feeds: Sequence[Values]) -> VerificationReport:
    """Runs the files on the inputs that verified the result. The same kernels run, so even rounding should agree."""
    if not feeds:
        return VerificationReport(status="skipped", reason="the unpartitioned model could not be run either")
    files = _ArtifactRunner(job, model, UNOPTIMIZED)
    try:
        expected = files.run("model.onnx", feeds)
    except RunError as error:
        return VerificationReport(status="skipped", reason=f"the unpartitioned model does not run: {error}")
    try:
        called = files.run(report.file, feeds)
        chained = _run_in_order(files, report, feeds, expected[0])
    except StoppedError as error:
        return VerificationReport(status="skipped", reason=str(error))
    except RunError as error:
        raise VerificationError(f"the model runs, but {files.current} does not: {error}") from None
    spec = job.spec.verify or VerifySpec()
    of_calls, of_parts = _all_differences(expected, called, spec), _all_differences(expected, chained, spec)
    for subject, errors in ((f"{report.file} differs", of_calls), ("the parts differ", of_parts)):
        if fault := widest(errors).fault:
            raise VerificationError(f"{subject} from the unpartitioned model: output {fault}")
    reason = _doubt_at_default_level(job, model, report, feeds[:_FEEDS_AT_DEFAULT_LEVEL], expected)
    if empty := uninformative_outputs([Case(*pair) for pair in zip(feeds, expected, strict=True)]):
        reason = reason or f"output {empty[0]!r} is empty, NaN or infinite on every input tried"
    return VerificationReport(
        status="inconclusive" if reason else "passed",
        reason=reason,
        runs=list(map(feed_shapes, feeds)),
        max_error=max(
            (difference.absolute for difference in (*of_calls, *of_parts) if isfinite(difference.absolute)),
            default=None,
        ),
    )


def _doubt_at_default_level(
    job: Job, model: Model, report: PartitionReport, feeds: Sequence[Values], expected: list[Values]
) -> str | None:
    """Runs the files with the runtime's optimizations, as users do, and says what goes wrong only for the cut model.

    A cut changes what the runtime fuses, so only an error that is too large for rounding counts.
    """
    files, expected = _ArtifactRunner(job, model, DEFAULT), expected[: len(feeds)]

    def fault_of(run: Callable[[], list[Values]]) -> str | None:
        try:
            errors = _all_differences(expected, run(), job.spec.verify or VerifySpec())
        except RunError as error:
            return f"{files.current} does not run: {error}"
        return next((f"output {e.fault}" for e in errors if e.fault and e.of_range > MAX_SHARE_OF_RANGE), None)

    fault = fault_of(lambda: _run_in_order(files, report, feeds, expected[0]))
    fault = fault or fault_of(lambda: files.run(report.file, feeds))
    if fault is None or fault_of(lambda: files.run("model.onnx", feeds)):  # verification has reported the latter
        return None
    return f"the parts agree only with ONNX Runtime's optimizations off; with them, {fault}"


def _all_differences(expected: list[Values], actual: list[Values], spec: VerifySpec) -> list[Difference]:
    return [
        difference for pair in zip(expected, actual, strict=True) for difference in differences(*pair, spec).values()
    ]


class _ArtifactRunner:
    """Runs the job's artifacts, with one session open at a time."""

    def __init__(self, job: Job, model: Model, settings: Settings) -> None:
        self._job, self._settings, self.current = job, settings, ""
        # All random ops get the same seed, because a node inside a function cannot be found by its name.
        self._edits: list[Callable[[Model], object]] = [partial(seed_random_ops, named_seeds=())] * is_random(model)
        if not settings.optimized and computes_in_float16(model):  # or else only the tensors at a cut would be rounded
            self._edits.append(round_to_float16)

    def run(self, name: str, feeds: Sequence[Values]) -> list[Values]:
        self.current, path = name, self._job.artifacts / name
        source: Model | Path = path
        if self._edits:
            source = load_model(JobFiles(path), _unlimited(self._job.limits))
            for edit in self._edits:
                edit(source)
        runner = job_runtime(self._job).with_margin(3).open(source, name, self._settings)
        return [runner.run(feed) for feed in feeds]


def _run_in_order(
    files: _ArtifactRunner, report: PartitionReport, feeds: Sequence[Values], wanted: Values
) -> list[Values]:
    """Runs the parts one after another, and returns the tensors that remain for each feed."""
    last_reader = {name: cluster.id for cluster in report.clusters for name in cluster.inputs}
    known = [dict(feed) for feed in feeds]
    for cluster in report.clusters:
        # An input that is not fed has a default, which the part carries.
        given = [{name: values[name] for name in cluster.inputs if name in values} for values in known]
        for values, outputs in zip(known, files.run(cluster.file or "", given), strict=True):
            values.update(outputs)
            for name in cluster.inputs:
                if last_reader[name] == cluster.id and name not in wanted:
                    values.pop(name, None)
    return known
