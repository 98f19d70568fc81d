"""Checks the result against a baseline. A failed gate does not fail the job, whose report then says why."""

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import ONNX
from graphmill.engine.job import Job
from graphmill.engine.stages.base import Results
from graphmill.engine.stages.benchmark import size_warnings


def check_inputs(job: Job, earlier: Results) -> Results:
    """Refuses a gate that cannot be checked, before the job's long stages run."""
    if earlier.model.dialect != ONNX:
        raise InvalidSpecError(f"gate: only ONNX models can be checked, and this is a {earlier.model.dialect} graph")
    require_checkable(job)
    return earlier


def require_checkable(job: Job) -> None:
    from graphmill.engine.verify.gate.pair import load_baseline

    gate, compress = job.spec.gate, job.spec.compress
    assert gate is not None
    if gate.limits_metric and not (gate.metric or job.metric or (compress and compress.metric)):
        raise InvalidSpecError("gate.max_drop: it limits a metric, so give `metric` too")
    if (gate.limits_metric or (job.metric and not compress)) and job.files.samples is None:
        raise InvalidSpecError("gate.metric: a metric needs samples")
    if job.files.baseline:
        load_baseline(job, job.files.baseline)


def run(job: Job, earlier: Results) -> Results:
    from graphmill.engine.verify.gate.checks import Gate
    from graphmill.engine.verify.gate.pair import Pair

    assert job.spec.gate is not None
    report = Gate(Pair(job, earlier.workload, earlier.saved[0]), job.spec.gate).run()
    return earlier.reporting(gate=report).warning(*(size_warnings(earlier.workload) if report.timing else ()))
