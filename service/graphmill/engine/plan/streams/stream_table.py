"""Numbers the streams of a whole model, and decides which of them a subgraph may use."""

from collections import Counter
from typing import NamedTuple

from graphmill.engine.spec.schedule import StreamsSpec


class Group(NamedTuple):
    """The engine and the label that tasks must have in common to share a stream."""

    engine: str | None = None
    label: str | None = None


BodyStreams = dict[Group, list[int]]
"""The streams that the subgraphs of one stream's nodes use. Those nodes never overlap, so they can share them."""


class StreamTable:
    """Hands out stream ids to the graphs of a model.

    A subgraph gets the stream of its parent node and streams that no other graph uses, so it never waits behind tasks
    of an outer graph. There are two exceptions: a label has one stream for the whole model, and an engine may have no
    spare stream. A stream that would exceed `max_tasks` is replaced with a new one.
    """

    def __init__(self, spec: StreamsSpec, groups: set[Group]) -> None:
        self.groups: list[Group] = []
        """The group of each stream, by id."""
        self._spec = spec
        self._labels = Counter(group.engine for group in groups if group.label is not None)
        self._ids: dict[Group, list[int]] = {}
        self._tasks: Counter[int] = Counter()

    def size(self, group: Group, body_streams: BodyStreams) -> int | None:
        """Returns how many streams a graph can have for a group, or None if there is no limit."""
        if group.label is not None or self._spec.strategy == "single":
            return 1
        if self._spec.strategy == "concurrency":
            return None
        return max(1, len(body_streams.get(group, ())) + self._spare(group))

    def take(self, group: Group, index: int, tasks: int, body_streams: BodyStreams) -> int:
        """Returns the id of a graph's stream number `index` within a group, and counts `tasks` more tasks on it."""
        borrowed, known = body_streams.setdefault(group, []), self._ids.setdefault(group, [])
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
