"""Clusters by turns: take every ready unit of one kind, then switch. No cycle can result, and the order is runnable."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush

from graphmill.engine.plan.partition.problem import Labels, Problem

_MISFITS_PER_PART = 32
"""Trying every waiting unit in every part would be quadratic."""


def take_turns(problem: Problem, labels: Labels, priority: Sequence[int]) -> list[int]:
    """The cluster of each unit. The turn goes to the kind of the ready unit with the lowest priority number.

    With two kinds, no caps, and priority for the longest tail, the count is the least possible: only the first turn
    is a choice, and the longest path must have it.
    """
    return _Turns(problem, labels, priority).run()


class _Turns:
    def __init__(self, problem: Problem, labels: Labels, priority: Sequence[int]) -> None:
        self._problem, self._kinds, self._caps, self._priority = problem, labels.kinds, labels.caps, priority
        self._waiting = list(map(len, problem.predecessors))
        self._clusters = [-1] * len(problem)
        self._queue: list[tuple[int, int]] = []
        self._light: dict[int, list[int]] = defaultdict(list)
        """Ready units that fit in any part, by kind."""
        self._heavy: dict[int, list[tuple[int, int]]] = defaultdict(list)
        """Ready units whose weights count against a cap, by kind."""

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
            for follower in successors[unit]:
                waiting[follower] -= 1
                if waiting[follower]:
                    continue
                if follower in apart and any(clusters[predecessor] == number for predecessor in apart[follower]):
                    postponed.append(follower)
                elif capped or kinds[follower] != kind:
                    self._release(follower)
                else:
                    light.append(follower)
        for unit in postponed:
            self._release(unit)
        if capped and self._heavy[kind]:
            heappush(self._queue, self._heavy[kind][0])

    def _fitting(self, kind: int, misfits: list[int]) -> Iterator[int]:
        """The heavy units that one part has room for."""
        heavy, room, held = self._heavy[kind], self._caps[kind], set[int]()
        while heavy and (len(misfits) < _MISFITS_PER_PART or not held):
            _, unit = heappop(heavy)
            new = [weight for weight in self._problem.weights[unit] if weight not in held]
            needed = sum(self._problem.weight_bytes[weight] for weight in new)
            if needed > room:
                misfits.append(unit)
            else:
                room -= needed
                held.update(new)
                yield unit
