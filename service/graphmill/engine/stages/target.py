"""Reports whether the result fits the target, and what would help where it does not."""

from graphmill.engine.job import Job
from graphmill.engine.plan.partition.boundaries import find_types
from graphmill.engine.report.target import TargetReport
from graphmill.engine.stages.base import Results
from graphmill.engine.targets import Target
from graphmill.engine.targets.catalog import resolve_target
from graphmill.engine.targets.reporting import list_unsupported


def run(job: Job, earlier: Results) -> Results:
    model, spec = earlier.model, job.spec.target
    assert spec is not None
    types = find_types(model).known
    target = Target(resolve_target(spec), model, types.__getitem__)
    target.explanations.update(earlier.explanations)
    unsupported = list_unsupported(model, target)
    report = TargetReport(
        name=target.name, fits=not unsupported, unsupported=unsupported, approximations=list(earlier.approximations)
    )
    return earlier.reporting(target=report)
