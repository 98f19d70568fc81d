"""Plans which stream each node runs on, checks the plan, and writes it for trace viewers and ONNX Runtime."""

from dataclasses import replace

from graphmill.engine.cost.measuring import measure
from graphmill.engine.cost.task_costs import find_costs, find_overlap
from graphmill.engine.ir import ONNX
from graphmill.engine.job import Job
from graphmill.engine.plan.reporting import streams_report
from graphmill.engine.plan.streams.stream_file import time_stream_file, write_stream_file
from graphmill.engine.plan.streams.stream_plan import plan_streams
from graphmill.engine.plan.streams.trace import write_trace
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.streams import stream_cores
from graphmill.engine.shapes.sample_sizes import size_assumptions
from graphmill.engine.stages.base import Results
from graphmill.engine.verify.plans.streams import check_stream_plan

_NO_CORE_TO_SPARE = (
    "on this CPU no two nodes can run at once, because ONNX Runtime keeps one core busy while it waits for its streams"
)


def run(job: Job, earlier: Results) -> Results:
    model, spec = earlier.model, job.spec.streams
    assert spec is not None
    # The stream file needs every node, so none is fused.
    measurement = measure(earlier.workload, model, "streams", fused=False) if spec.measure else None
    earlier, sizes = earlier.with_sizes(measurement)
    types = sizes.with_hints()
    costs = find_costs(job, model, types, spec.device, measurement)
    overlap = find_overlap(job, model, types, costs, measurement)
    spec = spec.model_copy(update={"sync_us": overlap.sync_us})
    plan = plan_streams(model, costs, overlap, spec, earlier.engines)
    report = streams_report(model, plan, costs, spec)
    report.input_shapes = sizes.input_shapes
    report.notes += size_assumptions(model, measurement.input_shapes if measurement else sizes.given)
    if measurement and spec.count > 1 and stream_cores() == 1:
        report.notes.append(_NO_CORE_TO_SPARE)
    if "roofline" in costs.report.sources:
        earlier = earlier.warning(*sizes.estimate_warnings("the estimated times"))
    replays = check_stream_plan(model, report, earlier.engines)
    write_trace(model.graph, plan, job.artifacts / "trace.json")
    if model.dialect == ONNX:
        report.ort_streams = write_stream_file(job, model, plan, types, earlier.feeds)
        if report.ort_streams.status == "one_stream":
            report.notes.append(f"ort_streams.json has one stream only, because {report.ort_streams.reason}")
        if job.spec.benchmark and report.assignments:
            try:
                time_stream_file(earlier.workload, report)
            except RunError as error:
                message = f"The stream plan could not be timed: {error}"
                earlier = earlier.warning(JobWarning(code="not_timed", message=message))
    return replace(earlier, stream_plan=plan, replays=replays).reporting(streams=report)
