"""Defines the input and the result of the stream schedulers, and simulates how long a schedule takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import fsum

from graphmill.engine.dag.frozen import Dag, Edges


@dataclass(frozen=True, slots=True)
class SchedulingProblem:
    """The tasks to schedule, their costs in microseconds, and the cost `sync` of waiting for another stream."""

    dag: Dag
    costs: Sequence[float]
    choices: Sequence[range]
    """The streams that each task may run on."""
    sync: float

    @property
    def width(self) -> int:
        """The number of streams."""
        return max((streams.stop for streams in self.choices), default=0)


@dataclass(frozen=True, slots=True)
class Schedule:
    streams: Sequence[int]
    """The stream of each task."""
    order: Sequence[int]
    """The launch order: a topological order of all tasks, which each stream follows."""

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


def simulate(
    dag: Dag, costs: Sequence[float], schedule: Schedule, sync: float, parent_stream: int | None = None
) -> Timing:
    """Returns the times of a schedule when each task starts as early as it can.

    In a subgraph, leaving the stream of the parent node costs one wait, and returning to it costs another. Every
    dependency between streams is charged a wait. This changes nothing for one that needs no event, because a later
    event implies it.
    """
    streams = schedule.streams
    starts, ends = [0.0] * len(dag), [0.0] * len(dag)
    free: dict[int, float] = {}
    for task in schedule.order:
        stream = streams[task]
        start = free.get(stream, 0.0 if parent_stream is None or parent_stream == stream else sync)
        for predecessor in dag.predecessors[task]:
            if streams[predecessor] != stream and ends[predecessor] + sync > start:
                start = ends[predecessor] + sync
        starts[task] = start
        ends[task] = free[stream] = start + costs[task]
    return Timing(starts, ends, last_end(free, sync, parent_stream))


def last_end(ends: Mapping[int, float], sync: float, parent_stream: int | None) -> float:
    """Returns the time at which a graph is done, given the end of each stream."""
    return max((end if parent_stream in (None, stream) else end + sync for stream, end in ends.items()), default=0.0)


def remaining_times(successors: Edges, costs: Sequence[float], sync: float = 0.0) -> list[float]:
    """Returns, for each task, the cost of the longest path from its start to the end. Each edge adds `sync`."""
    remaining = list(costs)
    for task in reversed(range(len(remaining))):
        if successors[task]:
            remaining[task] += sync + max(map(remaining.__getitem__, successors[task]))
    return remaining


def critical_path(dag: Dag, costs: Sequence[float]) -> list[int]:
    """Returns the tasks on the path with the highest total cost."""
    remaining = remaining_times(dag.successors, costs)
    path: list[int] = []
    candidates: Sequence[int] = range(len(dag))
    while candidates:
        path.append(max(candidates, key=remaining.__getitem__))
        candidates = dag.successors[path[-1]]
    return path


def lower_bound(problem: SchedulingProblem) -> float:
    """Returns a time that no schedule can beat.

    This is the critical path, or the work of a set of streams divided by their number, whichever is longer.
    """
    work: dict[range, list[float]] = {}
    for streams, cost in zip(problem.choices, problem.costs, strict=True):
        work.setdefault(streams, []).append(cost)
    shares = (fsum(costs) / len(streams) for streams, costs in work.items())
    return max([0.0, *remaining_times(problem.dag.successors, problem.costs), *shares])


def is_shorter(time: float, other: float) -> bool:
    """Returns whether `time` is below `other` by more than a rounding error."""
    return time < other * (1 - 1e-10)
