"""List scheduling: one pass that puts each task on the stream where it can start earliest."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from graphmill.engine.plan.streams.schedule import SchedulingProblem

_GAPS_TRIED = 16
_STREAMS_TRIED = 16


@dataclass(frozen=True, slots=True)
class TimedSchedule:
    """A schedule with its times. A backward one schedules the reversed graph, so its times count from the end."""

    streams: list[int]
    starts: list[float]
    ends: list[float]
    makespan: float
    backward: bool


@dataclass(frozen=True, slots=True)
class Preference:
    """The preferred stream of each task. The task keeps it unless another starts it sooner by more than its margin."""

    streams: Sequence[int]
    margins: Sequence[float]


def list_schedule(
    problem: SchedulingProblem,
    order: Sequence[int],
    *,
    insert: bool = True,
    backward: bool = False,
    prefer: Preference | None = None,
) -> TimedSchedule:
    """Starts each task of a topological `order` as early as possible. With `insert`, a task may fill an earlier gap.

    This is the inner loop of the search, so it is not split into smaller functions.
    """
    costs, choices, sync = problem.costs, problem.choices, problem.sync
    predecessors = problem.dag.successors if backward else problem.dag.predecessors
    streams, starts, ends = [0] * len(costs), [0.0] * len(costs), [0.0] * len(costs)
    free = [0.0] * problem.width
    gap_starts: list[list[float]] = [[] for _ in free]
    gap_ends: list[list[float]] = [[] for _ in free]
    for task in order:
        # Only the stream of the predecessor that ends last can spare the task a wait.
        last_end = other_end = -inf
        last_stream = -1
        for predecessor in predecessors[task]:
            end = ends[predecessor]
            if end > last_end:
                if streams[predecessor] != last_stream:
                    other_end, last_stream = last_end, streams[predecessor]
                last_end = end
            elif end > other_end and streams[predecessor] != last_stream:
                other_end = end
        ready_elsewhere = last_end + sync if last_stream >= 0 else 0.0
        ready_beside = last_end if last_end > other_end + sync else other_end + sync

        cost, candidates = costs[task], choices[task]
        preferred, margin = (prefer.streams[task], prefer.margins[task]) if prefer else (last_stream, 0.0)
        best_score = best_start = inf
        best_stream = best_gap = -1
        tried = (
            candidates
            if len(candidates) <= _STREAMS_TRIED
            else _promising_streams(candidates, free, last_stream, preferred)
        )
        for stream in (preferred, *tried) if preferred in candidates else tried:
            ready = ready_beside if stream == last_stream else ready_elsewhere
            if ready >= best_score:
                continue
            start, gap = free[stream], -1
            if start <= ready:
                start = ready
            elif (closes := gap_ends[stream]) and closes[-1] >= ready + cost:
                opens, index = gap_starts[stream], bisect_left(closes, ready + cost)
                last = index + _GAPS_TRIED if index + _GAPS_TRIED < len(closes) else len(closes)
                while index < last and opens[index] < best_score:
                    if opens[index] + cost <= closes[index]:
                        start, gap = opens[index] if opens[index] > ready else ready, index
                        break
                    index += 1
            if start < best_score:
                best_score = start - margin if stream == preferred else start
                best_start, best_stream, best_gap = start, stream, gap

        streams[task], starts[task] = best_stream, best_start
        ends[task] = end = best_start + cost
        if best_gap >= 0:
            _fill_gap(gap_starts[best_stream], gap_ends[best_stream], best_gap, best_start, end)
            continue
        if insert and best_start > free[best_stream]:
            gap_starts[best_stream].append(free[best_stream])
            gap_ends[best_stream].append(best_start)
        free[best_stream] = end
    return TimedSchedule(streams, starts, ends, max(free, default=0.0), backward)


def _promising_streams(candidates: range, free: list[float], *named: int) -> list[int]:
    """Returns the streams to try when there are very many: the one that is free first, and the `named` ones."""
    first_free = free.index(min(free[candidates.start : candidates.stop]), candidates.start)
    return [first_free, *(stream for stream in named if stream in candidates)]


def _fill_gap(opens: list[float], closes: list[float], gap: int, start: float, end: float) -> None:
    """Removes the time from `start` to `end` from a stream's idle gap."""
    if opens[gap] < start:
        opens.insert(gap, opens[gap])
        closes.insert(gap, start)
        gap += 1
    if end < closes[gap]:
        opens[gap] = end
    else:
        del opens[gap], closes[gap]
