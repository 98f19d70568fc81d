"""Checks a stream plan against the graph, using only the rows of the report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import TopologicalSorter

from graphmill.engine.ir import Graph, Model, Node
from graphmill.engine.report.schedule import Assignment, DeviceShare, StreamsReport
from graphmill.engine.verify.plans.replay import PlanFault, Replay, Replays, replays

_Place = tuple[str | None, str | None]
"""The engine and the stream label of a task."""
_ROUNDING = 1e-7

_Run = tuple[Assignment, DeviceShare]


def check_stream_plan(model: Model, plan: StreamsReport, engines: Mapping[Node, str] | None = None) -> Replays:
    """Raises unless each task runs once and after its dependencies, and the plan has no deadlock.

    Tasks that share a stream must also have the same engine and label, and no device may be overfilled. Returns
    the replay of the plan, for the memory checker.
    """
    places: dict[Node, _Place] = {}
    first_on_stream: dict[int, Node] = {}
    engines, replayed = engines or {}, replays(model.graph, plan)
    for _, graph, replay in replayed:
        check_dependencies(graph, replay)
        outer = (None, None) if graph.parent is None else places[graph.parent]
        for node, stream in zip(replay.nodes, replay.streams, strict=True):
            engine, label = engines.get(node) or node.marks.engine, node.marks.stream_label
            place = places[node] = (engine or outer[0], label or outer[1]) if engine or label else outer
            if places[first := first_on_stream.setdefault(stream, node)] != place:
                raise PlanFault(
                    f"{first.name!r} and {node.name!r} share stream {stream}, but not their engine and label"
                )
    check_shared_devices(plan)
    return replayed


def check_dependencies(graph: Graph, replay: Replay) -> None:
    """Raises unless the plan makes each task wait for its predecessors, including those behind taskless nodes."""
    taskless = {node: node.predecessors() for node in graph.nodes if node not in replay.steps}
    passed_on: dict[Node, set[int]] = {}

    def steps_before(node: Node) -> list[int]:
        needed: list[int] = []
        for predecessor in node.predecessors():
            needed += passed_on[predecessor] if predecessor in taskless else (replay.steps[predecessor],)
        return needed

    for node in TopologicalSorter(taskless).static_order():
        if node in taskless:
            passed_on[node] = set(steps_before(node))
    precedences = [(tuple(steps_before(node)), replay.steps[node]) for node in graph.nodes if node not in taskless]
    if (unmet := replay.first_unmet(precedences)) is not None:
        successor, predecessor = replay.nodes[precedences[unmet[0]][1]], replay.nodes[unmet[1]]
        raise PlanFault(
            f"node {successor.name!r} may start before {predecessor.name!r}, which it depends on, has finished"
        )


def check_shared_devices(plan: StreamsReport) -> None:
    """Raises if a task ends sooner than it can, given the tasks that run on its device at the same time."""
    if not plan.shares:
        return
    rows = {(row.graph, row.node): row for row in plan.assignments}
    engines = {stream.id: stream.engine for stream in plan.streams}
    devices: dict[tuple[str, str | None], list[_Run]] = defaultdict(list)
    for share in plan.shares:
        if (row := rows.get((share.graph, share.node))) is None:
            raise PlanFault(f"node {share.node!r} has a share of the device, but is on no stream")
        devices[row.graph, engines[row.stream]].append((row, share))
    for runs in devices.values():
        work = _work_done_by(runs)
        for row, share in runs:
            if work[row.end_us] - work[row.start_us] < share.alone_us - _ROUNDING * row.end_us:
                raise PlanFault(f"node {row.node!r} ends sooner than the tasks that share its device allow")


def _work_done_by(runs: Sequence[_Run]) -> dict[float, float]:
    """Returns, for each start and end, how many microseconds of its own time a task could have worked off by then."""
    changes: dict[float, float] = defaultdict(float)
    for row, share in runs:
        changes[row.start_us] += share.share
        changes[row.end_us] -= share.share
    work, done, load, previous = {}, 0.0, 0.0, 0.0
    for time in sorted(changes):
        work[time] = done = done + (time - previous) / max(load, 1.0)
        load, previous = load + changes[time], time
    return work
