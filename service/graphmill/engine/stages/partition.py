"""Cuts the result into parts, checks the cut, and writes the parts and the graph that calls them."""

from dataclasses import replace

from graphmill.engine.cost.measuring import Measurement, measure
from graphmill.engine.cost.task_costs import find_costs
from graphmill.engine.formats import onnx, save_model
from graphmill.engine.ir import ONNX, Model
from graphmill.engine.job import Job
from graphmill.engine.plan.partition.boundaries import BoundaryTypes, find_types, sample_types
from graphmill.engine.plan.partition.call_graph import calling_graph
from graphmill.engine.plan.partition.explaining import explain
from graphmill.engine.plan.partition.labelling import Kind
from graphmill.engine.plan.partition.onnx_export import calling_model, refused_calls, standalone_model
from graphmill.engine.plan.partition.partition_plan import Part, list_parts, plan_engines, plan_stages
from graphmill.engine.plan.partition.timed_stages import time_stages
from graphmill.engine.plan.partition.units import find_units
from graphmill.engine.plan.sizes import PlanSizes
from graphmill.engine.report.partition import PartitionReport
from graphmill.engine.report.verification import VerificationReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.rules.fitting import convert_versions
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.spec.partition import PartitionSpec
from graphmill.engine.spec.target import TargetSpec
from graphmill.engine.stages.base import NOT_VERIFIED, Results, dump
from graphmill.engine.targets.catalog import engines_of
from graphmill.engine.verify.plans.part_files import verify_parts
from graphmill.engine.verify.plans.partition import check_partition


def run(job: Job, earlier: Results) -> Results:
    model, spec, answer = earlier.model, job.spec.partition, earlier.answer
    assert spec is not None
    refused_forms = answer.forms if answer and not answer.fault else None
    spec = spec.model_copy(update={"engines": engines_of(job.spec, refused_forms)})
    types = find_types(model)
    measurement = measure(earlier.workload, model, "partition", fused=True) if spec.measure else None
    earlier, sizes = earlier.with_sizes(measurement)
    parts, report, not_timed = plan_partition(job, model, spec, types, sizes, measurement)
    report.input_shapes = sizes.input_shapes
    is_estimated = report.stages and report.stages.costs and "roofline" in report.stages.costs.sources
    crossing = {name for edge in report.edges for name in edge.tensors}
    if is_estimated or report.unsized_tensors or any(value.name in crossing for value in sizes.found):
        earlier = earlier.warning(*sizes.estimate_warnings("the partition's figures"))
    check_partition(model, spec, report, types.known)
    refused = refused_calls(job, model, parts, types) if model.dialect == ONNX else {}
    _save(job, model, parts, report, types, set(range(len(parts))) - refused.keys())
    for cluster in report.clusters:
        if isinstance(first := next(iter(spec.engines), None), TargetSpec) and cluster.kind == first.name:
            cluster.runtime, cluster.runtime_options = first.runtime, first.runtime_options
    report.verification = VerificationReport(status="skipped", reason=NOT_VERIFIED)  # unless `check_files` runs
    engines = {node: part.kind.name for part in parts for node in part.nodes} if spec.by == "engine" else {}
    warnings = [
        JobWarning(
            code="part_not_called",
            message=f"the nodes of part {number} stay in the main graph of {report.file}, "
            f"because ONNX Runtime does not load them as a function: {error}",
        )
        for number, error in refused.items()
    ]
    return replace(earlier, engines=engines).reporting(partition=report).warning(*not_timed, *warnings)


def check_files(job: Job, earlier: Results) -> Results:
    """Runs the files of the partition, and compares their outputs with those of the unpartitioned result."""
    partition = earlier.report.partition  # the check uses the parts just as the report tells the user to
    assert partition is not None
    verdict = verify_parts(job, earlier.model, partition, earlier.feeds)
    return earlier.reporting(partition=partition.model_copy(update={"verification": verdict}))


def plan_partition(
    job: Job,
    model: Model,
    spec: PartitionSpec,
    types: BoundaryTypes,
    found: PlanSizes,
    measurement: Measurement | None = None,
) -> tuple[list[Part], PartitionReport, list[JobWarning]]:
    sizes, unsized = sample_types(types, found.types)
    units = find_units(model, types, sizes)
    costs = find_costs(job, model, sizes, spec.device, measurement) if spec.by == "stages" else None
    plan = plan_stages(spec, units, costs.micros) if costs else plan_engines(model, spec, units, types)
    measured, not_timed = None, []
    if measurement:
        try:
            plan, measured = time_stages(job, model, types, spec, plan, measurement.feed)
        except RunError as error:
            not_timed.append(JobWarning(code="not_timed", message=f"The stages could not be timed: {error}"))
    parts = list_parts(model, plan, Kind(spec.engines[0].name if spec.engines else "static"))
    report = explain(plan, parts, spec, unsized)
    if costs and report.stages:
        report.stages.costs, report.stages.measured = costs.report, measured
    return parts, report, not_timed


def _save(
    job: Job, model: Model, parts: list[Part], report: PartitionReport, types: BoundaryTypes, called: set[int]
) -> None:
    calls = (
        calling_model(model, parts, types, called) if model.dialect == ONNX else calling_graph(model, parts, report.by)
    )
    report.file = save_model(calls, job.artifacts, "partitioned")[0].name
    dump(job, "partition", calls)
    digits = max(len(str(len(parts) - 1)), 3)  # so that the names sort in running order
    for cluster, part in zip(report.clusters, parts, strict=True):
        cluster.call = part.call
        if model.dialect == ONNX:
            cluster.file = f"parts/{cluster.id:0{digits}}.onnx"
            (job.artifacts / cluster.file).parent.mkdir(exist_ok=True)
            standalone = standalone_model(model, part, cluster.id, types)
            convert_versions(standalone, job.spec)
            onnx.save(standalone, job.artifacts / cluster.file)
