"""Converts stream plans and memory plans into their reports."""

from collections import Counter
from operator import attrgetter

from pydantic import TypeAdapter

from graphmill.engine.cost.task_costs import Costs
from graphmill.engine.ir import Graph, Model, Value
from graphmill.engine.ir.naming import tensor_name
from graphmill.engine.ops.effects import is_task
from graphmill.engine.plan.memory.memory_plan import MemoryPlan, Placement
from graphmill.engine.plan.sizes import PlanSizes
from graphmill.engine.plan.streams.schedule import critical_path
from graphmill.engine.plan.streams.stream_plan import GraphPlan, StreamPlan
from graphmill.engine.report.schedule import (
    Assignment,
    Buffer,
    DeviceShare,
    Event,
    MemoryReport,
    StreamsReport,
    StreamSummary,
    UnplacedTensor,
    WeightTensor,
)
from graphmill.engine.shapes.sample_sizes import size_assumptions
from graphmill.engine.spec.schedule import StreamsSpec

_BUFFERS = TypeAdapter(list[Buffer])
"""One call builds very many rows faster than a constructor call for each."""


def graph_paths(root: Graph) -> dict[Graph | None, str]:
    """Returns the path that names each graph in a report, such as `loop/body`. The root's path is empty."""
    paths: dict[Graph | None, str] = {root: ""}
    for parent in root.all_nodes():
        for key, body in parent.subgraphs.items():
            paths[body] = (
                f"{paths[parent.graph]}/{parent.name}/{key}" if paths[parent.graph] else f"{parent.name}/{key}"
            )
    return paths


def streams_report(model: Model, plan: StreamPlan, costs: Costs, spec: StreamsSpec) -> StreamsReport:
    root, paths = plan.graphs[model.graph], graph_paths(model.graph)
    assignments = [row for graph, graph_plan in plan.graphs.items() for row in _assignments(graph_plan, paths[graph])]
    waits = [
        (graph_plan.frozen.dag.names[recorded], graph_plan.frozen.dag.names[waiter], paths[graph])
        for graph, graph_plan in plan.graphs.items()
        for recorded, waiter in graph_plan.events
    ]
    tasks = Counter(row.stream for row in assignments)
    return StreamsReport(
        strategy=spec.strategy,
        sync_us=spec.sync_us,
        makespan_us=root.timing.makespan,
        serial_us=sum(costs.micros[node] for node in root.frozen.nodes),
        lower_bound_us=root.lower_bound,
        critical_path=[root.frozen.dag.names[task] for task in critical_path(root.frozen.dag, root.costs)],
        costs=costs.report,
        notes=_stream_notes(plan, spec),
        streams=[StreamSummary(id=id, tasks=tasks[id], **group._asdict()) for id, group in enumerate(plan.groups)],
        assignments=assignments,
        shares=[row for graph, graph_plan in plan.graphs.items() for row in _shares(graph_plan, paths[graph])],
        events=[
            Event(id=id, record_after=recorded, wait_before=waiter, graph=path)
            for id, (recorded, waiter, path) in enumerate(waits)
        ],
    )


def memory_report(
    model: Model, plan: MemoryPlan, sizes: PlanSizes, alignment: int, streams: StreamPlan | None
) -> MemoryReport:
    paths, last_step = graph_paths(model.graph), sum(map(is_task, model.graph.nodes)) - 1
    root = None if streams is None else streams.graphs[model.graph]
    starts = [root.timing.starts[task] for task in root.schedule.order] if root else []
    ends = [root.timing.ends[task] for task in root.schedule.order] if root else []

    def identity(value: Value) -> dict[str, str]:
        assert value.producer is not None
        return {"tensor": tensor_name(value), "producer": value.producer.name, "graph": paths[value.graph]}

    def row(placed: Placement) -> dict[str, object]:
        uses, start, end = placed.uses, None, None
        if root is not None:
            start = starts[placed.first]
            end = root.timing.makespan if uses is None else max(map(ends.__getitem__, uses.values()))
        return {
            **identity(placed.value),
            "offset": placed.offset,
            "bytes": placed.bytes,
            "first_step": placed.first,
            "last_step": last_step if uses is None else max(uses.values()),
            "start_us": start,
            "end_us": end,
            "reuses": None if placed.reuses is None else tensor_name(placed.reuses),
            "bounded": placed.value in sizes.found,
        }

    types = sizes.types
    buffers = _BUFFERS.validate_python(map(row, sorted(plan.placements, key=attrgetter("first"))))
    weights = [
        WeightTensor.model_validate({"bytes": types[value].nbytes, **identity(value)}) for value in plan.from_weights
    ]
    return MemoryReport(
        arena_bytes=plan.size,
        lower_bound_bytes=plan.lower_bound,
        total_bytes=sum(buffer.bytes + -buffer.bytes % alignment for buffer in buffers),
        alignment=alignment,
        input_shapes=sizes.input_shapes,
        notes=size_assumptions(model, sizes.given),
        buffers=buffers,
        from_weights=weights,
        from_weights_bytes=sum(row.bytes for row in weights),
        unknown_size=[UnplacedTensor(**identity(value)) for value in plan.unknown_size],
        in_variables=[UnplacedTensor(**identity(value), variable=name) for value, name in plan.in_variables.items()],
    )


def _assignments(graph_plan: GraphPlan, path: str) -> list[Assignment]:
    positions: Counter[int] = Counter()
    rows = []
    for task in graph_plan.schedule.order:
        name, stream = graph_plan.frozen.dag.names[task], graph_plan.schedule.streams[task]
        start, end = graph_plan.timing.starts[task], graph_plan.timing.ends[task]
        rows.append(
            Assignment(node=name, stream=stream, position=positions[stream], start_us=start, end_us=end, graph=path)
        )
        positions[stream] += 1
    return rows


def _shares(graph_plan: GraphPlan, path: str) -> list[DeviceShare]:
    if graph_plan.sharing is None:
        return []
    rows = zip(graph_plan.frozen.dag.names, graph_plan.sharing.shares, graph_plan.costs, strict=True)
    return [DeviceShare(node=name, share=share, alone_us=cost, graph=path) for name, share, cost in rows if share]


def _stream_notes(plan: StreamPlan, spec: StreamsSpec) -> list[str]:
    notes = []
    most = max(Counter(group.engine for group in plan.groups).values(), default=0)
    if spec.strategy != "concurrency" and most > spec.count:
        notes.append(f"{most} streams are used where count is {spec.count}, because labels or max_tasks need them")
    engines = Counter(group.label for group in dict.fromkeys(plan.groups) if group.label is not None)
    notes += [f"label {label!r} has a stream on each of its {n} engines" for label, n in engines.items() if n > 1]
    return notes
