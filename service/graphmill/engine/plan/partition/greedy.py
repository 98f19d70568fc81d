"""Clusters greedily: each cluster takes every ready unit of one kind, and then the next cluster starts.

The clusters cannot form a cycle, and they can run in the order in which they were made.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush

from graphmill.engine.plan.partition.problem import Labels, PartitionProblem

_MAX_SKIPPED_PER_PART = 32
"""A part is closed once this many units did not fit. Trying every unit in every part would be quadratic."""


def greedy_clusters(problem: PartitionProblem, labels: Labels, priority: Sequence[int]) -> list[int]:
    """Returns the cluster of each unit. Each cluster has the kind of the ready unit with the lowest `priority`.

    With two kinds, no caps, and the longest tail first, the count is the minimum. The only choice is then the kind of
    the first cluster, and that must be the kind with which the longest path starts.
    """
    return _GreedyClusterer(problem, labels, priority).run()


class _GreedyClusterer:
    def __init__(self, problem: PartitionProblem, labels: Labels, priority: Sequence[int]) -> None:
        self._problem, self._kinds, self._caps, self._priority = problem, labels.kinds, labels.caps, priority
        self._waiting = list(map(len, problem.predecessors))
        self._clusters = [-1] * len(problem)
        self._queue: list[tuple[int, int]] = []
        self._light: dict[int, list[int]] = defaultdict(list)
        """The ready units of each kind that fit in any part."""
        self._heavy: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """The ready units of each kind whose weights count against a cap."""

    def run(self) -> list[int]:
        for unit, count in enumerate(self._waiting):
            if not count:
                self._release(unit)
        number = 0
        while self._queue:
            _, unit = heappop(self._queue)
            if self._clusters[unit] < 0:
                self._fill(self._kinds[unit], number)
                number += 1
        return self._clusters

    def _release(self, unit: int) -> None:
        kind, entry = self._kinds[unit], (self._priority[unit], unit)
        heappush(self._queue, entry)
        if kind in self._caps and unit in self._problem.weights:
            heappush(self._heavy[kind], entry)
        else:
            self._light[kind].append(unit)

    def _fill(self, kind: int, number: int) -> None:
        kinds, waiting, clusters = self._kinds, self._waiting, self._clusters
        successors, apart, light = self._problem.successors, self._problem.apart, self._light[kind]
        capped, postponed = kind in self._caps, list[int]()
        fitting = self._fitting(kind, postponed) if capped else iter(())
        while (unit := light.pop() if light else next(fitting, None)) is not None:
            clusters[unit] = number
            for successor in successors[unit]:
                waiting[successor] -= 1
                if waiting[successor]:
                    continue
                if successor in apart and any(clusters[predecessor] == number for predecessor in apart[successor]):
                    postponed.append(successor)
                elif capped or kinds[successor] != kind:
                    self._release(successor)
                else:
                    light.append(successor)
        for unit in postponed:
            self._release(unit)
        if capped and self._heavy[kind]:
            heappush(self._queue, self._heavy[kind][0])

    def _fitting(self, kind: int, skipped: list[int]) -> Iterator[int]:
        """Yields the heavy units that fit in one part, and adds those that do not fit to `skipped`."""
        heavy, room, held = self._heavy[kind], self._caps[kind], set[int]()
        while heavy and (len(skipped) < _MAX_SKIPPED_PER_PART or not held):
            _, unit = heappop(heavy)
            new = [weight for weight in self._problem.weights[unit] if weight not in held]
            needed = sum(self._problem.weight_bytes[weight] for weight in new)
            if needed > room:
                skipped.append(unit)
            else:
                room -= needed
                held.update(new)
                yield unit
