"""Changes the model's inputs and outputs as the spec asks."""

from dataclasses import replace

from graphmill.engine.cost.flops import graph_stats
from graphmill.engine.job import Job
from graphmill.engine.rewrite.interface import apply_interface
from graphmill.engine.rewrite.recording import record_differences, roster_of
from graphmill.engine.shapes.sample_sizes import original_sizes
from graphmill.engine.stages.base import Results


def run(job: Job, earlier: Results) -> Results:
    spec, stats = job.spec, None
    if spec.optimize and spec.changes_interface:  # the report compares the result with the model as it came
        stats = graph_stats(earlier.model, original_sizes(earlier.model, spec))
    roster = roster_of(earlier.model.graph) if spec.changes_interface else None
    apply_interface(earlier.model, spec)
    if roster is not None:
        record_differences(earlier.model.graph, "interface", roster)
    return replace(earlier, original_stats=stats)
