"""Reports whether the result fits the target, and what would help where it does not."""

from graphmill.engine.job import Job
from graphmill.engine.plan.partition.boundaries import find_types
from graphmill.engine.report.target import TargetReport, Unsupported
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
    float16 = earlier.report.target.float16 if earlier.report.target else None
    if float16 and float16.reason:
        unsupported.insert(0, Unsupported(node="", op="", reason=f"the model stays float32, since {float16.reason}"))
    report = TargetReport(
        name=target.name,
        fits=not unsupported,
        unsupported=unsupported,
        approximations=list(earlier.approximations),
        float16=float16,
    )
    return earlier.reporting(target=report)
