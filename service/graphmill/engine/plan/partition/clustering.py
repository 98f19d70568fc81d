"""Groups labelled units into the fewest clusters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from graphmill.engine.plan.partition import bounds
from graphmill.engine.plan.partition.beam_search import BeamSearch
from graphmill.engine.plan.partition.greedy import greedy_clusters
from graphmill.engine.plan.partition.problem import Labels, PartitionProblem, grouped

SEARCH_STEPS = 500_000
_FALLBACK_ROUNDS = 8

Fallback = Callable[[Sequence[int]], int | None]
"""Returns the kind that would take these units of one cluster instead, or None if there is none."""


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
        why = "the forcing path and its rival start with different kinds, so one more part is needed"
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


def without_islands(
    problem: PartitionProblem, labels: Labels, min_nodes: int, fallback: Fallback, steps: int = SEARCH_STEPS
) -> Clustering:
    """Returns the fewest clusters after moving each island to the fallback, if the fallback takes it.

    An island is a cluster with fewer than `min_nodes` tasks.
    """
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
        # Clustering again can make new islands, so the last round keeps the previous cuts.
        best = again if rounds_left else replace(again, clusters=best.clusters)
    return best
