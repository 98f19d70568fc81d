"""Places the intermediate tensors in one arena, and checks the placement against the stream plan, if there is one."""

from graphmill.engine.job import Job
from graphmill.engine.plan.memory.memory_plan import plan_memory
from graphmill.engine.plan.reporting import memory_report
from graphmill.engine.plan.sizes import prove_sizes
from graphmill.engine.stages.base import Results
from graphmill.engine.verify.plans.memory import check_memory_plan


def run(job: Job, earlier: Results) -> Results:
    model, spec, streams = earlier.model, job.spec.memory, earlier.stream_plan
    assert spec is not None
    sizes = (earlier.sizes or prove_sizes(earlier.workload, model)).with_upper_bounds()
    plan = plan_memory(model, sizes.types, spec.alignment, streams)
    report = memory_report(model, plan, sizes, spec.alignment, streams)
    check_memory_plan(model, report, sizes.types, earlier.replays)  # it replays both plans as the user gets them
    warnings = sizes.unsized_warnings("the arena leaves out") if plan.unknown_size else ()
    return earlier.reporting(memory=report).warning(*sizes.guess_warnings(), *warnings)
