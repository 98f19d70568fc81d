"""What the stream planners are given, what they return, and how long a schedule takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import fsum

from graphmill.engine.dag.frozen import Dag, Edges


@dataclass(frozen=True, slots=True)
class Problem:
    dag: Dag
    costs: Sequence[float]
    choices: Sequence[range]
    """The streams that each task may run on. Two such ranges are equal or disjoint."""
    sync: float

    @property
    def width(self) -> int:
        return max((streams.stop for streams in self.choices), default=0)


@dataclass(frozen=True, slots=True)
class Schedule:
    streams: Sequence[int]
    """The stream of each task."""
    order: Sequence[int]
    """A runnable order of all tasks, which each stream follows."""

    def steps(self) -> list[int]:
        """Returns the step of each task, which is its position in `order`."""
        steps = [0] * len(self.order)
        for step, task in enumerate(self.order):
            steps[task] = step
        return steps


@dataclass(frozen=True, slots=True)
class Timing:
    starts: Sequence[float]
    ends: Sequence[float]
    makespan: float


def simulate(dag: Dag, costs: Sequence[float], schedule: Schedule, sync: float, home: int | None = None) -> Timing:
    """Each task starts as early as it may. In a subgraph, leaving the `home` stream and coming back cost a wait each.

    A dependency that needs no event of its own is implied by a later one, so charging it a wait changes nothing.
    """
    streams = schedule.streams
    starts, ends = [0.0] * len(dag), [0.0] * len(dag)
    free: dict[int, float] = {}
    for task in schedule.order:
        stream = streams[task]
        start = free.get(stream, 0.0 if home is None or home == stream else sync)
        for predecessor in dag.predecessors[task]:
            if streams[predecessor] != stream and ends[predecessor] + sync > start:
                start = ends[predecessor] + sync
        starts[task] = start
        ends[task] = free[stream] = start + costs[task]
    joins = (end if home is None or home == stream else end + sync for stream, end in free.items())
    return Timing(starts, ends, max(joins, default=0.0))


def remaining_times(successors: Edges, costs: Sequence[float], sync: float = 0.0) -> list[float]:
    """For each task, the costliest path from its start to the end, with `sync` on every edge."""
    remaining = list(costs)
    for task in reversed(range(len(remaining))):
        if successors[task]:
            remaining[task] += sync + max(map(remaining.__getitem__, successors[task]))
    return remaining


def critical_path(dag: Dag, costs: Sequence[float]) -> list[int]:
    remaining = remaining_times(dag.successors, costs)
    path: list[int] = []
    candidates: Sequence[int] = range(len(dag))
    while candidates:
        path.append(max(candidates, key=remaining.__getitem__))
        candidates = dag.successors[path[-1]]
    return path


def lower_bound(problem: Problem) -> float:
    """The critical path, or the work that some streams must share over their number."""
    work: dict[range, list[float]] = {}
    for streams, cost in zip(problem.choices, problem.costs, strict=True):
        work.setdefault(streams, []).append(cost)
    shares = (fsum(costs) / len(streams) for streams, costs in work.items())
    return max([0.0, *remaining_times(problem.dag.successors, problem.costs), *shares])


def is_shorter(time: float, other: float) -> bool:
    """By more than summing in another order could explain."""
    return time < other * (1 - 1e-10)
