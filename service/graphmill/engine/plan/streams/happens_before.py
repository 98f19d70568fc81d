"""Tells which tasks a schedule guarantees to finish before others start.

Two tasks on different streams may overlap, unless events order them.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

_MAX_CLOCK_CELLS = 2**24

Uses = dict[int, int]
"""Maps each stream that uses a buffer to the last step at which it does."""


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
