"""Searches for the sequence of kinds that gives the fewest clusters.

With three or more kinds this is NP-hard, so the search is a beam search that is repeated with a growing width.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from graphmill.engine.plan.partition.problem import PartitionProblem

_WIDENING = 4


@dataclass(frozen=True, slots=True)
class _Frontier:
    """The state after some clusters were formed. The units that remain are the ready ones and their descendants."""

    ready: tuple[int, ...]
    waiting: dict[int, int]
    """For each unit with some but not all predecessors placed, the number that are still missing."""
    done: int
    taken: list[int]
    previous: "_Frontier | None"


class _OutOfStepsError(Exception):
    pass


class BeamSearch:
    """Looks for fewer clusters within a budget of steps, so that the result does not depend on the machine."""

    def __init__(
        self,
        problem: PartitionProblem,
        kinds: Sequence[int],
        tail: Sequence[int],
        runs: Sequence[Sequence[int]],
        steps: int,
    ) -> None:
        self._problem, self._kinds, self._tail, self._runs, self._steps = problem, kinds, tail, runs, steps

    def improve(self, clusters: list[int], lower_bound: int) -> tuple[list[int], bool]:
        """Returns the best clusters found, and whether it is proved that there cannot be fewer."""
        width, complete = 1, False
        try:
            while not complete and max(clusters) + 1 > lower_bound:
                end, complete = self._beam(width, max(clusters) + 1)
                clusters = clusters if end is None else self._clusters(end)
                width *= _WIDENING
        except _OutOfStepsError:
            return clusters, False
        return clusters, True

    def _beam(self, width: int, to_beat: int) -> tuple[_Frontier | None, bool]:
        """Returns a final state with fewer than `to_beat` clusters or None, and whether the beam dropped no state."""
        sources = tuple(unit for unit, predecessors in enumerate(self._problem.predecessors) if not predecessors)
        level, complete = [_Frontier(sources, {}, 0, [], None)], True
        for count in range(1, to_beat):
            scored: dict[tuple[int, ...], tuple[tuple[int, int], _Frontier]] = {}
            for state in level:
                for kind in sorted({self._kinds[unit] for unit in state.ready}):
                    after = self._add_cluster(state, kind)
                    if not after.ready:
                        return after, complete
                    if after.ready not in scored and count + (left := self._clusters_left(after)) < to_beat:
                        scored[after.ready] = (left, -after.done), after
            complete = complete and len(scored) <= width
            level = [state for _, state in sorted(scored.values(), key=lambda entry: entry[0])[:width]]
        return None, complete

    def _add_cluster(self, state: _Frontier, kind: int) -> _Frontier:
        """Returns the state after one more cluster, which takes every unit of this kind that can run."""
        problem, kinds, waiting = self._problem, self._kinds, dict(state.waiting)
        taken = [unit for unit in state.ready if kinds[unit] == kind]
        ready = [unit for unit in state.ready if kinds[unit] != kind]
        seen = set[int]()
        for unit in taken:
            seen.add(unit)
            self._steps -= 1 + len(problem.successors[unit])
            for successor in problem.successors[unit]:
                if left := (waiting.pop(successor, 0) or len(problem.predecessors[successor])) - 1:
                    waiting[successor] = left
                elif kinds[successor] == kind and seen.isdisjoint(problem.apart.get(successor, ())):
                    taken.append(successor)
                else:
                    ready.append(successor)
        self._steps -= 20 + len(ready) + len(waiting) // 8
        if self._steps < 0:
            raise _OutOfStepsError
        return _Frontier(tuple(sorted(ready)), waiting, state.done + len(taken), taken, state)

    def _clusters_left(self, state: _Frontier) -> int:
        """Returns a lower bound on the clusters that the remaining units need."""
        by_kind = sum(max(map(runs.__getitem__, state.ready)) for runs in self._runs)
        return max(by_kind, *map(self._tail.__getitem__, state.ready))

    def _clusters(self, end: _Frontier) -> list[int]:
        parts = []
        while end.previous is not None:
            parts.append(end.taken)
            end = end.previous
        clusters = [0] * len(self._kinds)
        for number, units in enumerate(reversed(parts)):
            for unit in units:
                clusters[unit] = number
        return clusters
