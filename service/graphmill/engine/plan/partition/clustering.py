"""Groups labelled units into the fewest clusters.

The first try is greedy: each cluster takes every ready unit of one kind, and then the next cluster starts. Such
clusters cannot form a cycle, and they can run in the order in which they were made.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush

from graphmill.engine.plan.partition import bounds
from graphmill.engine.plan.partition.beam_search import BeamSearch
from graphmill.engine.plan.partition.problem import Labels, PartitionProblem, grouped

SEARCH_STEPS = 500_000
_FALLBACK_ROUNDS = 8

Fallback = Callable[[Sequence[int]], int | None]
"""Returns the kind that would take these units of one cluster instead, or None if there is none."""
_MAX_SKIPPED_PER_PART = 32
"""A part is closed once this many units did not fit. Trying every unit in every part would be quadratic."""


@dataclass(frozen=True)
class Clustering:
    labels: Labels
    clusters: list[int]
    """The cluster of each unit. No edge leads to a lower number."""
    tails: list[int]
    """For each unit, the most parts that a path from it must pass through."""
    lower_bound: int
    why: str
    """The reason for the lower bound, as the report gives it."""

    @property
    def count(self) -> int:
        return max(self.clusters, default=-1) + 1


def fewest_clusters(problem: PartitionProblem, labels: Labels, steps: int = SEARCH_STEPS) -> Clustering:
    """Returns the fewest clusters found, which is the minimum for two kinds without caps.

    Each unit must fit under the cap of its kind.
    """
    tails = bounds.tails(problem, labels.kinds)
    longest = max(tails, default=0)
    clusters = greedy_clusters(problem, labels, [-tail for tail in tails])
    best = Clustering(labels, clusters, tails, longest, "each step of the forcing path needs a part of its own")
    if best.count == longest:
        return best
    if len(set(labels.kinds)) == 2 and not labels.caps and not problem.apart:
        why = "two longest paths start with different kinds, so one more part is needed"
        return replace(best, lower_bound=best.count, why=why)
    if not steps and not labels.caps:
        return best
    runs = bounds.runs_by_kind(problem, labels.kinds)
    if (by_kind := bounds.parts_by_kind(problem, labels, runs)) > longest:
        why = "each kind needs a part for every time that a path comes to it"
        if labels.caps and by_kind > bounds.parts_by_kind(problem, Labels(labels.kinds), runs):
            why += ", and enough parts to hold its weights under `max_weight_bytes`"
        best = replace(best, lower_bound=by_kind, why=why)
    if best.count == best.lower_bound:
        return best
    if labels.caps:
        return replace(best, clusters=min(clusters, *_other_packings(problem, labels, tails), key=max))
    clusters, proved = BeamSearch(problem, labels.kinds, tails, runs, steps).improve(clusters, best.lower_bound)
    best = replace(best, clusters=clusters)
    if proved and best.count > best.lower_bound:
        return replace(best, lower_bound=best.count, why="a complete search found no order of fewer parts")
    return best


def _other_packings(problem: PartitionProblem, labels: Labels, tails: Sequence[int]) -> list[list[int]]:
    """Returns two more greedy clusterings: in stored order, and with the heaviest first among equal tails."""
    scale = sum(problem.weight_bytes) + 1
    heaviest = [-tail * scale for tail in tails]
    for unit in problem.weights:
        heaviest[unit] -= problem.weight_of([unit])
    return [greedy_clusters(problem, labels, priority) for priority in (range(len(problem)), heaviest)]


def without_small_clusters(
    problem: PartitionProblem, labels: Labels, min_nodes: int, fallback: Fallback, steps: int = SEARCH_STEPS
) -> Clustering:
    """Returns the fewest clusters after moving those of under `min_nodes` tasks to the fallback, if it takes them."""
    best = fewest_clusters(problem, labels, steps)
    for rounds_left in reversed(range(_FALLBACK_ROUNDS if min_nodes > 1 else 0)):
        kinds = list(best.labels.kinds)
        for units in grouped(best.clusters):
            if sum(len(problem.members[unit]) for unit in units) < min_nodes and (kind := fallback(units)) is not None:
                for unit in units:
                    kinds[unit] = kind
        if kinds == list(best.labels.kinds):
            break
        again = fewest_clusters(problem, Labels(kinds, labels.caps), steps)
        # Clustering again can make new small ones, so the last round keeps the previous cuts.
        best = again if rounds_left else replace(again, clusters=best.clusters)
    return best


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
