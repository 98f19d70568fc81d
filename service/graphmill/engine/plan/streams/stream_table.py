"""The streams of a whole model, and which of them a subgraph may use."""

from collections import Counter
from typing import NamedTuple

from graphmill.engine.spec.schedule import StreamsSpec


class Group(NamedTuple):
    """What tasks must have in common to share a stream."""

    engine: str | None = None
    label: str | None = None


Loan = dict[Group, list[int]]
"""The streams that the subgraphs of one stream's nodes use. They run one after another, so they can share them."""


class StreamTable:
    """A subgraph gets its owner's stream and those that no other graph uses, so it never queues behind outer tasks.

    The exceptions are a label's stream, which is one for the whole model, and an engine that has none to spare.
    A stream that would pass `max_tasks` gives way to a new one.
    """

    def __init__(self, spec: StreamsSpec, groups: set[Group]) -> None:
        self.groups: list[Group] = []
        """The group of each stream, by id."""
        self._spec = spec
        self._labels = Counter(group.engine for group in groups if group.label is not None)
        self._ids: dict[Group, list[int]] = {}
        self._tasks: Counter[int] = Counter()

    def size(self, group: Group, loan: Loan) -> int | None:
        """How many streams a graph can have for a group. None is any number."""
        if group.label is not None or self._spec.strategy == "single":
            return 1
        if self._spec.strategy == "concurrency":
            return None
        return max(1, len(loan.get(group, ())) + self._spare(group))

    def take(self, group: Group, index: int, tasks: int, loan: Loan) -> int:
        """The id of a graph's next stream of a group, which is its `index`-th and is to hold this many tasks."""
        borrowed, known = loan.setdefault(group, []), self._ids.setdefault(group, [])
        if index == len(borrowed):
            borrowed.append(known[0] if index == 0 and known and not self._spare(group) else self._open(group))
        if self._spec.max_tasks is not None and self._tasks[borrowed[index]] + tasks > self._spec.max_tasks:
            borrowed[index] = self._open(group)
        self._tasks[borrowed[index]] += tasks
        return borrowed[index]

    def _open(self, group: Group) -> int:
        self._ids[group].append(len(self.groups))
        self.groups.append(group)
        return len(self.groups) - 1

    def _spare(self, group: Group) -> int:
        used = len(self._ids.get(group, ()))
        if group.label is not None or self._spec.strategy == "single":
            return max(0, 1 - used)
        if self._spec.strategy == "concurrency":
            return 1
        return max(0, max(1, self._spec.count - self._labels[group.engine]) - used)
