"""How few parts there could be, and the paths that show it."""

from collections.abc import Sequence

from graphmill.engine.plan.partition.problem import Labels, Problem

_STEPS_FOR_RUNS = 1_500_000


def tails(problem: Problem, kinds: Sequence[int]) -> list[int]:
    """For each unit, the most parts that a path starting at it must pass through."""
    successors, apart = problem.successors, problem.apart
    found = [1] * len(kinds)
    for unit in reversed(range(len(kinds))):
        kind, longest = kinds[unit], found[unit]
        for follower in successors[unit]:
            tail = found[follower]
            if tail >= longest:
                longest = tail if kinds[follower] == kind else tail + 1
        found[unit] = longest
        if apart:
            for predecessor in apart.get(unit, ()):
                found[predecessor] = max(found[predecessor], longest + 1)
    return found


def runs_by_kind(problem: Problem, kinds: Sequence[int]) -> list[list[int]]:
    """For each kind and unit, the most parts of that kind on a path from it. Empty if that would take too long."""
    present = sorted(set(kinds))
    if len(present) * problem.size > _STEPS_FOR_RUNS:
        return []
    return [_runs(problem, kinds, kind) for kind in present]


def _runs(problem: Problem, kinds: Sequence[int], kind: int) -> list[int]:
    successors, found = problem.successors, [0] * len(kinds)
    for unit in reversed(range(len(kinds))):
        most = counts = int(kinds[unit] == kind)
        for follower in successors[unit]:
            runs = found[follower] + (counts and kinds[follower] != kind)
            if runs > most:
                most = runs
        found[unit] = most
    return found


def parts_by_kind(problem: Problem, labels: Labels, runs: Sequence[Sequence[int]]) -> int:
    """Each kind needs a part for every time that one path returns to it, and enough parts to hold its weights."""
    holders: dict[int, list[int]] = {kind: [] for kind in sorted(set(labels.kinds))}
    for unit in problem.weights:
        holders[labels.kinds[unit]].append(unit)
    total = 0
    for place, (kind, units) in enumerate(holders.items()):
        cap = labels.caps.get(kind)
        total += max(max(runs[place]) if runs else 1, -(-problem.weight_of(units) // cap) if cap else 1)
    return total


def forcing_path(problem: Problem, kinds: Sequence[int], tail: Sequence[int], start: int) -> list[tuple[int, int]]:
    """The first and last unit of each run along a path from `start` that passes through `tail[start]` parts."""
    steps, first, unit = [], start, start
    while tail[unit] > 1:
        followers = problem.successors[unit]
        cuts = (
            follower
            for follower in followers
            if tail[follower] == tail[unit] - 1
            and (kinds[follower] != kinds[unit] or unit in problem.apart.get(follower, ()))
        )
        if (beyond := next(cuts, None)) is None:
            unit = next(follower for follower in followers if tail[follower] == tail[unit])
        else:
            steps.append((first, unit))
            first = unit = beyond
    return [*steps, (first, unit)]
