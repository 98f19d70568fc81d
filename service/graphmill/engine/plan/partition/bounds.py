"""Computes lower bounds on the number of parts, and the paths that prove them."""

from collections.abc import Sequence

from graphmill.engine.plan.partition.problem import Labels, PartitionProblem

_STEPS_FOR_RUNS = 1_500_000


def tails(problem: PartitionProblem, kinds: Sequence[int]) -> list[int]:
    """Returns the tail of each unit: the most parts that a path starting at that unit must pass through."""
    successors, apart = problem.successors, problem.apart
    found = [1] * len(kinds)
    for unit in reversed(range(len(kinds))):
        kind, longest = kinds[unit], found[unit]
        for successor in successors[unit]:
            tail = found[successor]
            if tail >= longest:
                longest = tail if kinds[successor] == kind else tail + 1
        found[unit] = longest
        if apart:
            for predecessor in apart.get(unit, ()):
                found[predecessor] = max(found[predecessor], longest + 1)
    return found


def runs_by_kind(problem: PartitionProblem, kinds: Sequence[int]) -> list[list[int]]:
    """Returns, for each kind and each unit, the most parts of that kind that a path from the unit needs.

    The result is empty if computing it would take too long.
    """
    present = sorted(set(kinds))
    if len(present) * problem.size > _STEPS_FOR_RUNS:
        return []
    return [_runs(problem, kinds, kind) for kind in present]


def _runs(problem: PartitionProblem, kinds: Sequence[int], kind: int) -> list[int]:
    successors, found = problem.successors, [0] * len(kinds)
    for unit in reversed(range(len(kinds))):
        most = counts = int(kinds[unit] == kind)
        for successor in successors[unit]:
            runs = found[successor] + (counts and kinds[successor] != kind)
            if runs > most:
                most = runs
        found[unit] = most
    return found


def parts_by_kind(problem: PartitionProblem, labels: Labels, runs: Sequence[Sequence[int]]) -> int:
    """Returns a lower bound that adds up the parts that each kind needs.

    A kind needs one part for each time that a path returns to it, and enough parts to hold its weights.
    """
    holders: dict[int, list[int]] = {kind: [] for kind in sorted(set(labels.kinds))}
    for unit in problem.weights:
        holders[labels.kinds[unit]].append(unit)
    total = 0
    for place, (kind, units) in enumerate(holders.items()):
        cap = labels.caps.get(kind)
        total += max(max(runs[place]) if runs else 1, -(-problem.weight_of(units) // cap) if cap else 1)
    return total


def forcing_path(
    problem: PartitionProblem, kinds: Sequence[int], tail: Sequence[int], start: int
) -> list[tuple[int, int]]:
    """Returns a path from `start` that passes through `tail[start]` parts, as its first and last unit in each part."""
    steps, first, unit = [], start, start
    while tail[unit] > 1:
        successors = problem.successors[unit]
        cuts = (
            successor
            for successor in successors
            if tail[successor] == tail[unit] - 1
            and (kinds[successor] != kinds[unit] or unit in problem.apart.get(successor, ()))
        )
        if (beyond := next(cuts, None)) is None:
            unit = next(successor for successor in successors if tail[successor] == tail[unit])
        else:
            steps.append((first, unit))
            first = unit = beyond
    return [*steps, (first, unit)]
