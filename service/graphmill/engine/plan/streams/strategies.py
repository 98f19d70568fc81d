"""Schedules one DAG with the strategy that the spec names."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from graphmill.engine.dag.frozen import Dag
from graphmill.engine.plan.streams.concurrency import concurrent_schedule
from graphmill.engine.plan.streams.forward_backward import shortest_schedule
from graphmill.engine.plan.streams.list_scheduling import list_schedule
from graphmill.engine.plan.streams.schedule import Schedule, SchedulingProblem, critical_path, is_shorter
from graphmill.engine.plan.streams.sharing import Sharing, simulate_sharing
from graphmill.engine.spec.schedule import StreamsSpec

_LEAST_SHARED_GAIN = 0.02
"""Shares are rough, so on a shared device a schedule with more overlap must gain this much to be worth its events."""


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


@dataclass(frozen=True, slots=True)
class ScheduleConstraints:
    """What the device and the runtime impose on a schedule."""

    sharing: Sharing | None = None
    order: Sequence[int] | None = None
    """A topological order that every stream must follow."""


def plan_schedule(
    dag: Dag,
    costs: Sequence[float],
    pools: Pools,
    spec: StreamsSpec,
    passes: int,
    conditions: ScheduleConstraints | None = None,
) -> Schedule:
    """Returns a schedule with streams numbered from 0 without gaps, and tasks in the order of their start times."""
    conditions = conditions or ScheduleConstraints()
    if spec.strategy == "concurrency":
        candidates = [concurrent_schedule(dag, costs, pools.of_task, [size == 1 for size in pools.sizes])]
    else:
        candidates = _bounded_schedules(problem_of(dag, costs, pools, spec.sync_us), spec, passes, conditions)
    first = critical_path(dag, costs)[:1] if spec.strategy == "main_stream" else []
    best, to_beat = None, 0.0
    for candidate in candidates:
        ordered = replace(candidate, order=conditions.order or candidate.order)
        schedule = _renumbered(_split(ordered, spec.max_tasks), first)
        timing = simulate_sharing(
            dag, costs, schedule, spec.sync_us, parent_stream(schedule, pools), conditions.sharing
        )
        if best is None or is_shorter(timing.makespan, to_beat):
            best = replace(schedule, order=sorted(schedule.order, key=timing.starts.__getitem__))
            to_beat = timing.makespan * (1 - _LEAST_SHARED_GAIN if conditions.sharing else 1)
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


def _bounded_schedules(
    problem: SchedulingProblem, spec: StreamsSpec, passes: int, conditions: ScheduleConstraints
) -> list[Schedule]:
    """Returns the candidate schedules for a limited number of streams, with the simplest first."""

    def search(problem: SchedulingProblem) -> Schedule:
        if conditions.order is None:
            return shortest_schedule(problem, passes, spec.seed)
        return Schedule(list_schedule(problem, conditions.order, insert=False).streams, conditions.order)

    serial = Schedule([streams.start for streams in problem.choices], range(len(problem.dag)))
    if spec.strategy == "single" or problem.width <= 1:
        return [serial]
    if spec.strategy == "main_stream":
        return [search(_around_critical_path(problem))]
    return [serial, *map(search, _large_tasks_in_line(problem, conditions.sharing))]


def _large_tasks_in_line(problem: SchedulingProblem, sharing: Sharing | None) -> Iterator[SchedulingProblem]:
    """Yields the problem with the tasks that gain little by overlap on the first stream of their pool.

    At first these are the tasks of which two do not fit on the device, and then only those that fill it.
    """
    if sharing is None:
        yield problem
        return
    shares = sharing.shares
    for are_large in dict.fromkeys([tuple(share > 0.5 for share in shares), tuple(share >= 1 for share in shares)]):
        if not all(are_large):
            pairs = zip(problem.choices, are_large, strict=True)
            yield replace(problem, choices=[streams[:1] if is_large else streams for streams, is_large in pairs])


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
