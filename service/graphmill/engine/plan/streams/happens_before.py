"""Tells which tasks a schedule guarantees to finish before others start, and which events it needs for that.

Two tasks on different streams may overlap, unless events order them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from graphmill.engine.dag.frozen import Dag
from graphmill.engine.dag.reachability import transitive_reduction
from graphmill.engine.plan.streams.schedule import Schedule

_MAX_CLOCK_CELLS = 2**24

Uses = dict[int, int]
"""Maps each stream that uses a buffer to the last step at which it does."""
_WIDEST_CLOCK = 64


class HappensBefore:
    """The happens-before relation of a schedule. A step is a task's position in launch order.

    Each step has a vector clock, which holds the first step of each stream that is sure to follow it. If the clocks
    would be too large, they leave out the least used streams. Those streams then reuse only their own buffers.
    """

    def __init__(self, streams: Sequence[int], events: Iterable[tuple[int, int]] = ()) -> None:
        self.streams = streams
        self.never = len(streams)
        """A step number that is later than all real steps."""
        tasks = Counter(streams)
        self.is_serial = len(tasks) <= 1
        clocked = [] if self.is_serial else tasks.most_common(max(1, _MAX_CLOCK_CELLS // self.never))
        self._columns = {stream: column for column, (stream, _) in enumerate(clocked)}
        self._clocks = np.full((self.never, len(clocked) + 1), self.never, np.int32)
        if clocked:
            self._compute_clocks(events)

    def first_after(self, uses: Uses, stream: int) -> int:
        """Returns the step from which all tasks on `stream` are sure to follow all of the uses."""
        column, first = self._columns.get(stream, -1), 0
        for user, step in uses.items():
            after = step + 1 if user == stream else self._clocks.item(step, column)
            if after > first:
                first = after
        return first

    def follows(self, uses: Sequence[Uses | None], steps: Sequence[int]) -> NDArray[np.bool_]:
        """Returns a table that says whether each step (a column) follows all of each set of uses (a row).

        None stands for uses that never end.
        """
        at, on = np.array(steps), np.array([self.streams[step] for step in steps])
        columns = np.array([self._columns.get(stream, -1) for stream in on.tolist()])
        table = np.zeros((len(uses), len(steps)), bool)
        for row, used in zip(table, uses, strict=True):
            if used is not None and self._columns:
                np.greater_equal(at, self._clocks[list(used.values())].max(axis=0)[columns], out=row)
            if used is not None and len(used) == 1:
                ((stream, step),) = used.items()
                row |= (on == stream) & (at > step)
        return table

    def _compute_clocks(self, events: Iterable[tuple[int, int]]) -> None:
        waiting: dict[int, list[int]] = {}
        for recorded, waiter in events:
            waiting.setdefault(recorded, []).append(waiter)
        clocks, streams = self._clocks, self.streams
        columns = [self._columns.get(stream, -1) for stream in streams]
        next_on: dict[int, int] = {}
        for step in reversed(range(self.never)):
            if (successor := next_on.get(streams[step])) is not None:
                clocks[step] = clocks[successor]
                if columns[step] >= 0:
                    clocks[step, columns[step]] = successor
            for successor in waiting.get(step, ()):
                clock, column = clocks[step], columns[successor]
                np.minimum(clock, clocks[successor], out=clock)
                if column >= 0 and successor < clock.item(column):
                    clock[column] = successor
            next_on[streams[step]] = step


def needed_events(dag: Dag, schedule: Schedule) -> list[tuple[int, int]]:
    """Returns each event as the task that it is recorded after and the task that waits for it, in launch order."""
    order, steps = schedule.order, schedule.steps()
    streams = [schedule.streams[task] for task in order]
    predecessors = [sorted(map(steps.__getitem__, dag.predecessors[task])) for task in order]
    find = _by_clocks if max(streams, default=0) < _WIDEST_CLOCK else _by_reduction
    return [
        (order[predecessor], order[step])
        for predecessor, step in sorted(find(predecessors, streams), key=itemgetter(1, 0))
    ]


def _by_clocks(predecessors: list[list[int]], streams: list[int]) -> list[tuple[int, int]]:
    """Finds the events with vector clocks.

    The clock of a task holds the last step of each other stream that is known to have finished.
    """
    width = max(streams, default=0) + 1
    latest = [[-1] * width] * width
    clocks: list[list[int]] = []
    events = []
    for step, stream in enumerate(streams):
        clock = latest[stream]
        for predecessor in reversed(predecessors[step]):  # only a later predecessor can imply an earlier one
            source = streams[predecessor]
            if source != stream and clock[source] < predecessor:
                events.append((predecessor, step))
                clock = [own if own > other else other for own, other in zip(clock, clocks[predecessor], strict=True)]
                clock[source] = predecessor
        latest[stream] = clock
        clocks.append(clock)
    return events


def _by_reduction(predecessors: list[list[int]], streams: list[int]) -> list[tuple[int, int]]:
    """Finds the same events by transitive reduction. With very many streams, clocks would need quadratic memory."""
    previous: dict[int, int] = {}
    ordered = []
    for step, stream in enumerate(streams):
        ordered.append(sorted({*predecessors[step], previous[stream]}) if stream in previous else predecessors[step])
        previous[stream] = step
    kept = transitive_reduction(ordered)
    return [
        (predecessor, step)
        for step, own in enumerate(streams)
        for predecessor in kept[step]
        if streams[predecessor] != own
    ]
