"""Searches for a short schedule with a fixed number of forward and backward passes.

Each pass schedules the graph in the opposite direction, and starts with the tasks that ended last in the previous pass.
This packs the tasks towards one end and then the other, which removes idle time much faster than random priorities do.
"""

from math import inf
from operator import attrgetter
from random import Random

from graphmill.engine.plan.streams.list_scheduling import Preference, TimedSchedule, list_schedule
from graphmill.engine.plan.streams.schedule import Schedule, SchedulingProblem, is_shorter, lower_bound, remaining_times

_STEPS = 250_000
_MAX_PASSES = 200
_MIN_PASSES = 2
_PATIENCE = 20
_MARGINS = (0.0, 0.5, 1.0, 2.0)


def passes_for(size: int) -> int:
    """Returns the number of passes for a model with `size` tasks and edges. It never depends on elapsed time."""
    return max(_MIN_PASSES, min(_MAX_PASSES, _STEPS // max(size, 1)))


def shortest_schedule(problem: SchedulingProblem, passes: int, seed: int) -> Schedule:
    """Returns the shortest schedule found.

    It is never longer than that of list scheduling by critical path, with or without insertion.
    """
    without_waits, with_waits = (_by_remaining_time(problem, sync) for sync in (0.0, problem.sync))
    candidates = [list_schedule(problem, with_waits), list_schedule(problem, without_waits, insert=False)]
    best = current = min(candidates, key=attrgetter("makespan"))
    bound, random, passes_without_gain = lower_bound(problem), Random(seed), 0
    for _ in range(passes):
        if not is_shorter(bound, best.makespan):
            break
        current = _reverse_pass(problem, current, random)
        passes_without_gain += 1
        if is_shorter(current.makespan, best.makespan):
            best, passes_without_gain = current, 0
        elif passes_without_gain % _PATIENCE == 0:
            current = best
    return _as_schedule(best)


def _by_remaining_time(problem: SchedulingProblem, sync: float) -> list[int]:
    remaining = remaining_times(problem.dag.successors, problem.costs, sync)
    return sorted(range(len(remaining)), key=remaining.__getitem__, reverse=True)


def _reverse_pass(problem: SchedulingProblem, timed: TimedSchedule, random: Random) -> TimedSchedule:
    """Schedules the tasks again in the opposite direction, with some randomness in their order.

    The tasks are sorted by a random instant within each one's run. Any such choice gives a topological order.
    """
    count, draw, noise = len(timed.ends), random.random, random.uniform(0, 0.99)
    keys = [noise * draw() * (end - start) - end for start, end in zip(timed.starts, timed.ends, strict=True)]
    order = sorted(range(count) if timed.backward else range(count - 1, -1, -1), key=keys.__getitem__)
    streams, margins = list(timed.streams), [problem.sync * random.choice(_MARGINS)] * count
    if draw() < 0.5:  # the best schedule may need a choice that no greedy pass would make
        forced = random.randrange(count)
        streams[forced], margins[forced] = random.choice(problem.choices[forced]), inf
    return list_schedule(problem, order, backward=not timed.backward, prefer=Preference(streams, margins))


def _as_schedule(timed: TimedSchedule) -> Schedule:
    spans = zip(timed.starts, timed.ends, strict=True)
    keys = [(-end, -start) for start, end in spans] if timed.backward else list(spans)
    return Schedule(timed.streams, sorted(range(len(keys)), key=keys.__getitem__))
