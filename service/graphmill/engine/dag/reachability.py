"""Answers many questions of the form "does this node precede that one?" at once."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

Pair = tuple[int, int]
_SOURCES_PER_SWEEP = 2048
_SWEEPS = 64


def precedes(
    predecessors: Sequence[Sequence[int]], pairs: Iterable[Pair], *, by_detour: bool = False
) -> dict[Pair, bool]:
    """For nodes numbered in a runnable order, whether a path leads from the first of each pair to the second.

    `by_detour` counts only paths through another node. A sweep carries a bit for each of a batch of sources, across
    just the span of their pairs. Pairs that would take the work past a multiple of the graph's size stay unanswered.
    """
    targets: defaultdict[int, list[int]] = defaultdict(list)
    for source, target in pairs:
        targets[source].append(target)
    sources, answers = sorted(targets), dict[Pair, bool]()
    budget = _SWEEPS * len(predecessors)
    for offset in range(0, len(sources), _SOURCES_PER_SWEEP):
        bits = {source: 1 << place for place, source in enumerate(sources[offset : offset + _SOURCES_PER_SWEEP])}
        span = range(sources[offset], max(max(targets[source]) for source in bits) + 1)
        if (budget := budget - len(span)) < 0:
            break
        above = _sources_above(predecessors, bits, span, by_detour)
        for source, bit in bits.items():
            answers.update(((source, target), bool(above.get(target, 0) & bit)) for target in targets[source])
    return answers


def _sources_above(
    predecessors: Sequence[Sequence[int]], bits: dict[int, int], span: range, far: bool
) -> dict[int, int]:
    ancestors: dict[int, int] = {}
    by_detour: dict[int, int] = {}
    for node in span:
        near = distant = 0
        for predecessor in predecessors[node]:
            near |= bits.get(predecessor, 0)
            distant |= ancestors.get(predecessor, 0)
        ancestors[node] = near | distant if near else distant
        if far and distant:
            by_detour[node] = distant
    return by_detour if far else ancestors
