"""The fewest clusters for labelled units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from graphmill.engine.plan.partition import bounds
from graphmill.engine.plan.partition.beam_search import Search
from graphmill.engine.plan.partition.greedy import take_turns
from graphmill.engine.plan.partition.problem import Labels, Problem, grouped

SEARCH_STEPS = 500_000
_ROUNDS_OF_HANDING_BACK = 8

Fallback = Callable[[Sequence[int]], int | None]
"""The kind that would take these units of one cluster instead, if there is one."""


@dataclass(frozen=True)
class Clustering:
    labels: Labels
    clusters: list[int]
    """The cluster of each unit. No edge leads to a lower number."""
    tails: list[int]
    lower_bound: int
    why: str
    """What shows the lower bound."""

    @property
    def count(self) -> int:
        return max(self.clusters, default=-1) + 1


def fewest_clusters(problem: Problem, labels: Labels, steps: int = SEARCH_STEPS) -> Clustering:
    """Exact for two kinds without caps. Every unit must fit under its kind's cap."""
    tails = bounds.tails(problem, labels.kinds)
    longest = max(tails, default=0)
    clusters = take_turns(problem, labels, [-tail for tail in tails])
    best = Clustering(labels, clusters, tails, longest, "each step of the forcing path needs a part of its own")
    if best.count == longest:
        return best
    if len(set(labels.kinds)) == 2 and not labels.caps and not problem.apart:
        why = "the forcing path and its rival start with different kinds, so one of them must wait a turn"
        return replace(best, lower_bound=best.count, why=why)
    if not steps and not labels.caps:
        return best
    runs = bounds.runs_by_kind(problem, labels.kinds)
    if (by_kind := bounds.parts_by_kind(problem, labels, runs)) > longest:
        why = "each kind needs a part for every time that a path comes to it"
        best = replace(best, lower_bound=by_kind, why=why + ", and room for its weights" * bool(labels.caps))
    if best.count == best.lower_bound:
        return best
    if labels.caps:
        return replace(best, clusters=min(clusters, *_other_packings(problem, labels, tails), key=max))
    clusters, proved = Search(problem, labels.kinds, tails, runs, steps).improve(clusters, best.lower_bound)
    best = replace(best, clusters=clusters)
    if proved and best.count > best.lower_bound:
        return replace(best, lower_bound=best.count, why="a complete search found no order of fewer parts")
    return best


def _other_packings(problem: Problem, labels: Labels, tails: Sequence[int]) -> list[list[int]]:
    """In the stored order, and the heaviest first among equal tails."""
    scale = sum(problem.weight_bytes) + 1
    heaviest = [-tail * scale for tail in tails]
    for unit in problem.weights:
        heaviest[unit] -= problem.weight_of([unit])
    return [take_turns(problem, labels, priority) for priority in (range(len(problem)), heaviest)]


def without_islands(
    problem: Problem, labels: Labels, min_nodes: int, fallback: Fallback, steps: int = SEARCH_STEPS
) -> Clustering:
    """The fewest clusters, after those of under `min_nodes` tasks have gone to the fallback where it takes them."""
    best = fewest_clusters(problem, labels, steps)
    for rounds_left in reversed(range(_ROUNDS_OF_HANDING_BACK if min_nodes > 1 else 0)):
        kinds = list(best.labels.kinds)
        for units in grouped(best.clusters):
            if sum(len(problem.members[unit]) for unit in units) < min_nodes and (kind := fallback(units)) is not None:
                for unit in units:
                    kinds[unit] = kind
        if kinds == list(best.labels.kinds):
            break
        again = fewest_clusters(problem, Labels(kinds, labels.caps), steps)
        # Clustering anew can leave new islands, which the old cuts cannot.
        best = again if rounds_left else replace(again, clusters=best.clusters)
    return best
