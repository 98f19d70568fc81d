"""The `streams` and `memory` stages of a job, and the order that suits memory."""

from collections.abc import Mapping

from graphmill.engine.cost.pricing import price
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats import save_model
from graphmill.engine.ir import ONNX, Graph, Model, Node, TensorType, Value
from graphmill.engine.ir.sorting import stable
from graphmill.engine.job import Job
from graphmill.engine.ops import stateful as ops
from graphmill.engine.ops.effects import is_task
from graphmill.engine.plan.memory.low_peak_order import low_peak_order
from graphmill.engine.plan.memory.planner import plan_memory
from graphmill.engine.plan.reporting import memory_report, streams_report
from graphmill.engine.plan.streams import onnx_runtime
from graphmill.engine.plan.streams.planner import StreamPlan, apply_streams, plan_streams
from graphmill.engine.plan.streams.trace import write_trace
from graphmill.engine.plan.tasks import freeze
from graphmill.engine.report import Report
from graphmill.engine.report.schedule import MemoryReport, StreamsReport
from graphmill.engine.shapes.planning import Sizes, planning_types, sample_sizes
from graphmill.engine.shapes.samples import result_sizes
from graphmill.engine.spec.schedule import MemorySpec, StreamsSpec
from graphmill.engine.stages.dumps import dump
from graphmill.engine.verify.plans.memory import check_memory_plan
from graphmill.engine.verify.plans.streams import check_stream_plan


def schedule(job: Job, model: Model, report: Report) -> None:
    """Plan as far as the spec asks, and mark the model only once both plans have been checked.

    The model must have been saved, since saving ONNX can add nodes and rename tensors.
    """
    streams, memory, plan = job.spec.streams, job.spec.memory, None
    if streams is not None:
        with job.stage("streams"):
            plan, report.streams = _streams(job, model, streams, _engines(model, report))
    if memory is not None:
        with job.stage("memory"):
            report.memory = _memory(job, model, memory, plan, report.streams)
    if plan is not None:
        with job.stage("save"):
            apply_streams(plan)
            if model.dialect != ONNX:
                save_model(model, job.artifacts)
            dump(job, "streams", model)


def order_for_memory(model: Model, sample_shapes: Sizes) -> None:
    """Store every graph's nodes in an order with a low peak. A node that launches nothing comes just when needed."""
    types, graphs = planning_types(model, result_sizes(model, sample_shapes)), list(model.graph.graphs())
    nodes = max(1, sum(map(len, graphs)))
    for graph in graphs:
        frozen = freeze(graph, types)
        tasks = [frozen.nodes[task] for task in low_peak_order(frozen.dag, len(graph) / nodes)]
        _store(graph, tasks)


def _store(graph: Graph, tasks: list[Node]) -> None:
    others = [node for node in graph.nodes if not is_task(node)]
    sources = dict.fromkeys(node for node in others if not node.predecessors())
    graph.reorder([*sources, *tasks, *(node for node in others if node not in sources)])
    graph.reorder(stable(graph))


def _streams(job: Job, model: Model, spec: StreamsSpec, engines: dict[Node, str]) -> tuple[StreamPlan, StreamsReport]:
    if spec.measure and model.dialect != ONNX:
        raise InvalidSpecError("streams.measure needs an ONNX model: upload a profile, or give the nodes a cost_us")
    given = result_sizes(model, job.spec.sample_shapes)
    measured, sizes = onnx_runtime.measure(job, model, given) if spec.measure else ({}, given)
    types = planning_types(model, sizes)
    prices = price(job, model, types, spec.device, measured)
    plan = plan_streams(model, prices.costs, spec, engines)
    report = streams_report(model, plan, prices, spec)
    report.input_shapes = _input_shapes(model, sizes, types)
    report.notes += _assumptions(model, sizes)
    check_stream_plan(model, report, engines)
    write_trace(model.graph, plan, job.artifacts / "trace.json")
    if model.dialect == ONNX:
        report.ort_streams = onnx_runtime.write_stream_file(job, model, plan, types)
        if report.ort_streams.status == "one_stream":
            report.notes.append(f"ort_streams.json has one stream only, because {report.ort_streams.reason}")
    return plan, report


def _memory(
    job: Job, model: Model, spec: MemorySpec, plan: StreamPlan | None, streams: StreamsReport | None
) -> MemoryReport:
    sizes = result_sizes(model, job.spec.sample_shapes)
    types = planning_types(model, sizes, hints=False)  # a declared size may be stale, and a buffer must not be short
    report = memory_report(model, plan_memory(model, types, spec.alignment, plan), spec.alignment, plan)
    report.input_shapes, report.notes = _input_shapes(model, sizes, types), _assumptions(model, sizes)
    check_memory_plan(model, report, types, streams)
    return report


def _engines(model: Model, report: Report) -> dict[Node, str]:
    if report.partition is None or report.partition.by != "engine":
        return {}
    kinds = {name: cluster.kind for cluster in report.partition.clusters for name in cluster.nodes}
    return {node: kinds[node.name] for node in model.graph.nodes if node.name in kinds}


def _input_shapes(model: Model, given: Sizes, types: Mapping[Value, TensorType]) -> dict[str, list[int]]:
    if model.dialect == ONNX:
        return sample_sizes(model, given)
    inputs = (node for node in model.graph.nodes if node.outputs and ops.is_in(node, ops.INPUTS))
    shapes = {node.name: types[node.output] for node in inputs}
    return {name: [d for d in t.shape or () if isinstance(d, int)] for name, t in shapes.items() if t.is_static}


def _assumptions(model: Model, given: Sizes) -> list[str]:
    sizes = sample_sizes(model, given) if model.dialect == ONNX else {}
    return [
        f"input {value.name!r} is dynamic and was taken to be {sizes[value.name]}: set its size in sample_shapes"
        for value in model.graph.inputs
        if value.name in sizes and value.name not in given and not value.type.is_static
    ]
