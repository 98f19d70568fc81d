"""With three kinds or more, the best order of turns is NP-hard to find. This is a beam search that widens."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphmill.engine.plan.partition.problem import Problem

_WIDENING = 4


@dataclass(frozen=True, slots=True)
class _State:
    """Where some turns have led. The ready units say it all: they and their descendants are what is left."""

    ready: tuple[int, ...]
    waiting: dict[int, int]
    """The predecessors still to come, for units that have seen some but not all."""
    done: int
    taken: list[int]
    previous: "_State | None"


class _OutOfStepsError(Exception):
    pass


class Search:
    """Looks for fewer clusters than `count` within a budget of steps, so the result does not depend on the machine."""

    def __init__(
        self, problem: Problem, kinds: Sequence[int], tail: Sequence[int], runs: Sequence[Sequence[int]], steps: int
    ) -> None:
        self._problem, self._kinds, self._tail, self._runs, self._steps = problem, kinds, tail, runs, steps

    def improve(self, clusters: list[int], lower_bound: int) -> tuple[list[int], bool]:
        """The best clusters found, and whether no fewer can exist."""
        width, complete = 1, False
        try:
            while not complete and max(clusters) + 1 > lower_bound:
                end, complete = self._beam(width, max(clusters) + 1)
                clusters = clusters if end is None else self._clusters(end)
                width *= _WIDENING
        except _OutOfStepsError:
            return clusters, False
        return clusters, True

    def _beam(self, width: int, to_beat: int) -> tuple[_State | None, bool]:
        sources = tuple(unit for unit, leaders in enumerate(self._problem.predecessors) if not leaders)
        level, complete = [_State(sources, {}, 0, [], None)], True
        for turns in range(1, to_beat):
            scored: dict[tuple[int, ...], tuple[tuple[int, int], _State]] = {}
            for state in level:
                for kind in sorted({self._kinds[unit] for unit in state.ready}):
                    after = self._turn(state, kind)
                    if not after.ready:
                        return after, complete
                    if after.ready not in scored and turns + (left := self._turns_left(after)) < to_beat:
                        scored[after.ready] = (left, -after.done), after
            complete = complete and len(scored) <= width
            level = [state for _, state in sorted(scored.values(), key=lambda entry: entry[0])[:width]]
        return None, complete

    def _turn(self, state: _State, kind: int) -> _State:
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
        return _State(tuple(sorted(ready)), waiting, state.done + len(taken), taken, state)

    def _turns_left(self, state: _State) -> int:
        by_kind = sum(max(map(runs.__getitem__, state.ready)) for runs in self._runs)
        return max(by_kind, *map(self._tail.__getitem__, state.ready))

    def _clusters(self, end: _State) -> list[int]:
        turns = []
        while end.previous is not None:
            turns.append(end.taken)
            end = end.previous
        clusters = [0] * len(self._kinds)
        for number, units in enumerate(reversed(turns)):
            for unit in units:
                clusters[unit] = number
        return clusters
