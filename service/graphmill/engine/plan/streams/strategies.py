"""Schedules one DAG with the strategy that the spec names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from graphmill.engine.dag.frozen import Dag
from graphmill.engine.plan.streams.concurrency import concurrent_schedule
from graphmill.engine.plan.streams.forward_backward import shortest_schedule
from graphmill.engine.plan.streams.schedule import Schedule, SchedulingProblem, critical_path, is_shorter, simulate
from graphmill.engine.spec.schedule import StreamsSpec


@dataclass(frozen=True, slots=True)
class Pools:
    """Divides the tasks into pools that may share streams.

    A pool has the tasks of one engine, or of one label on it.
    """

    of_task: Sequence[int]
    sizes: Sequence[int | None]
    """The number of streams of each pool. None means that there is no limit."""
    parent_pool: int | None = None
    """In a subgraph, the pool that contains the stream of the parent node."""


def plan_schedule(dag: Dag, costs: Sequence[float], pools: Pools, spec: StreamsSpec, passes: int) -> Schedule:
    """Returns a schedule with streams numbered from 0 without gaps, and tasks in the order of their start times."""
    if spec.strategy == "concurrency":
        candidates = [concurrent_schedule(dag, costs, pools.of_task, [size == 1 for size in pools.sizes])]
    else:
        candidates = _bounded_schedules(problem_of(dag, costs, pools, spec.sync_us), spec, passes)
    first = critical_path(dag, costs)[:1] if spec.strategy == "main_stream" else []
    best, shortest = None, 0.0
    for candidate in candidates:
        schedule = _renumbered(_split(candidate, spec.max_tasks), first)
        timing = simulate(dag, costs, schedule, spec.sync_us, parent_stream(schedule, pools))
        if best is None or is_shorter(timing.makespan, shortest):
            best, shortest = (
                replace(schedule, order=sorted(schedule.order, key=timing.starts.__getitem__)),
                timing.makespan,
            )
    assert best is not None
    return best


def problem_of(dag: Dag, costs: Sequence[float], pools: Pools, sync: float) -> SchedulingProblem:
    """Returns the scheduling problem in which each pool has its own range of streams."""
    tasks = Counter(pools.of_task)
    sizes = [min(size or tasks[pool], tasks[pool]) for pool, size in enumerate(pools.sizes)]
    ranges = [range(stop - size, stop) for size, stop in zip(sizes, accumulate(sizes), strict=True)]
    return SchedulingProblem(dag, costs, [ranges[pool] for pool in pools.of_task], sync)


def parent_stream(schedule: Schedule, pools: Pools) -> int | None:
    """Returns which stream of a subgraph is that of its parent node, or -1 if none of its tasks may run there."""
    if pools.parent_pool is None:
        return None
    return min(
        (s for s, pool in zip(schedule.streams, pools.of_task, strict=True) if pool == pools.parent_pool), default=-1
    )


def _bounded_schedules(problem: SchedulingProblem, spec: StreamsSpec, passes: int) -> list[Schedule]:
    """Returns the candidate schedules for a limited number of streams, with the simplest first."""
    serial = Schedule([streams.start for streams in problem.choices], range(len(problem.dag)))
    if spec.strategy == "single" or problem.width <= 1:
        return [serial]
    if spec.strategy == "main_stream":
        return [shortest_schedule(_around_critical_path(problem), passes, spec.seed)]
    return [serial, shortest_schedule(problem, passes, spec.seed)]


def _around_critical_path(problem: SchedulingProblem) -> SchedulingProblem:
    """Returns the problem with the first stream of each pool on the critical path reserved for that path."""
    path = set(critical_path(problem.dag, problem.costs))
    with_main = {problem.choices[task] for task in path}
    choices = [
        streams if streams not in with_main else streams[:1] if task in path else streams[1:] or streams
        for task, streams in enumerate(problem.choices)
    ]
    return replace(problem, choices=choices)


def _split(schedule: Schedule, max_tasks: int | None) -> Schedule:
    """Continues each stream in a new one after every `max_tasks` tasks."""
    if max_tasks is None:
        return schedule
    streams, width = list(schedule.streams), max(schedule.streams, default=0) + 1
    seen: Counter[int] = Counter()
    for task in schedule.order:
        stream = streams[task]
        streams[task] += seen[stream] // max_tasks * width
        seen[stream] += 1
    return replace(schedule, streams=streams)


def _renumbered(schedule: Schedule, first: list[int]) -> Schedule:
    """Numbers the streams in the order of their first use, starting with those of the tasks in `first`."""
    used = dict.fromkeys(schedule.streams[task] for task in (*first, *schedule.order))
    numbers = {stream: number for number, stream in enumerate(used)}
    return replace(schedule, streams=[numbers[stream] for stream in schedule.streams])
