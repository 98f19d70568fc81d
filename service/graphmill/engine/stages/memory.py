"""Places the intermediate tensors in one arena, and checks the placement against the stream plan, if there is one."""

from graphmill.engine.job import Job
from graphmill.engine.plan.memory.memory_plan import plan_memory
from graphmill.engine.plan.reporting import memory_report
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.shapes.sample_sizes import input_shapes, result_sizes, size_assumptions
from graphmill.engine.stages.base import Results
from graphmill.engine.verify.plans.memory import check_memory_plan


def run(job: Job, earlier: Results) -> Results:
    model, spec, streams = earlier.model, job.spec.memory, earlier.stream_plan
    assert spec is not None
    sizes = result_sizes(model, job.spec.sample_shapes)
    types = planning_types(model, sizes, hints=False)  # a declared size may be outdated, and make a buffer too small
    report = memory_report(model, plan_memory(model, types, spec.alignment, streams), spec.alignment, streams)
    report.input_shapes, report.notes = input_shapes(model, sizes, types), size_assumptions(model, sizes)
    check_memory_plan(model, report, types, earlier.report.streams)  # it replays both plans as the user gets them
    return earlier.reporting(memory=report)
