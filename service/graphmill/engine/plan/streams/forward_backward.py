"""The shortest schedule that a fixed number of passes can find.

Each pass schedules the graph in the other direction, taking first the tasks that ended last in the pass before. That
packs the tasks towards one end and then the other, and squeezes out idle time far sooner than random priorities do.
"""

from math import inf
from operator import attrgetter
from random import Random

from graphmill.engine.plan.streams.list_scheduling import Draft, Preference, list_schedule
from graphmill.engine.plan.streams.schedule import Problem, Schedule, is_shorter, lower_bound, remaining_times

_STEPS = 250_000
_MAX_PASSES = 200
_MIN_PASSES = 2
_PATIENCE = 20
_MARGINS = (0.0, 0.5, 1.0, 2.0)


def passes_for(size: int) -> int:
    """The budget for a model with this many tasks and edges. It counts steps, so that a plan never depends on time."""
    return max(_MIN_PASSES, min(_MAX_PASSES, _STEPS // max(size, 1)))


def shortest_schedule(problem: Problem, passes: int, seed: int) -> Schedule:
    """Never longer than list scheduling by critical path, with or without insertion."""
    plain, paying = (_by_remaining_time(problem, sync) for sync in (0.0, problem.sync))
    drafts = [list_schedule(problem, paying), list_schedule(problem, plain, insert=False)]
    best = current = min(drafts, key=attrgetter("makespan"))
    bound, random, fruitless = lower_bound(problem), Random(seed), 0
    for _ in range(passes):
        if not is_shorter(bound, best.makespan):
            break
        current = _turned(problem, current, random)
        fruitless += 1
        if is_shorter(current.makespan, best.makespan):
            best, fruitless = current, 0
        elif fruitless % _PATIENCE == 0:
            current = best
    return _as_schedule(best)


def _by_remaining_time(problem: Problem, sync: float) -> list[int]:
    remaining = remaining_times(problem.dag.successors, problem.costs, sync)
    return sorted(range(len(remaining)), key=remaining.__getitem__, reverse=True)


def _turned(problem: Problem, draft: Draft, random: Random) -> Draft:
    """Any instant within each task orders the tasks runnably, so that is where the noise goes."""
    count, draw, noise = len(draft.ends), random.random, random.uniform(0, 0.99)
    keys = [noise * draw() * (end - start) - end for start, end in zip(draft.starts, draft.ends, strict=True)]
    order = sorted(range(count) if draft.backward else range(count - 1, -1, -1), key=keys.__getitem__)
    streams, margins = list(draft.streams), [problem.sync * random.choice(_MARGINS)] * count
    if draw() < 0.5:  # the best schedule may need a choice that no greedy pass would make
        forced = random.randrange(count)
        streams[forced], margins[forced] = random.choice(problem.choices[forced]), inf
    return list_schedule(problem, order, backward=not draft.backward, prefer=Preference(streams, margins))


def _as_schedule(draft: Draft) -> Schedule:
    spans = zip(draft.starts, draft.ends, strict=True)
    keys = [(-end, -start) for start, end in spans] if draft.backward else list(spans)
    return Schedule(draft.streams, sorted(range(len(keys)), key=keys.__getitem__))
