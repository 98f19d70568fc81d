"""Finds out, for many pairs of nodes at once, whether a path leads from one to the other."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

Pair = tuple[int, int]
_SOURCES_PER_SWEEP = 2048
_SWEEPS = 64


def precedes(
    predecessors: Sequence[Sequence[int]], pairs: Iterable[Pair], *, by_detour: bool = False
) -> dict[Pair, bool]:
    """Returns whether a path leads from the first node of each pair to the second.

    The nodes must be numbered in topological order. With `by_detour`, only paths through a third node count.

    Each sweep handles a batch of sources, with one bit for each, and visits only the nodes between them and their
    targets. The total work is limited to a multiple of the graph's size. Pairs beyond that limit are left out.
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
        reaching = _reaching_sources(predecessors, bits, span, by_detour)
        for source, bit in bits.items():
            answers.update(((source, target), bool(reaching.get(target, 0) & bit)) for target in targets[source])
    return answers


def _reaching_sources(
    predecessors: Sequence[Sequence[int]], bits: dict[int, int], span: range, indirect: bool
) -> dict[int, int]:
    """Returns, for each node of `span`, the bits of the sources that reach it. `indirect` skips direct edges."""
    ancestors: dict[int, int] = {}
    by_detour: dict[int, int] = {}
    for node in span:
        near = distant = 0
        for predecessor in predecessors[node]:
            near |= bits.get(predecessor, 0)
            distant |= ancestors.get(predecessor, 0)
        ancestors[node] = near | distant if near else distant
        if indirect and distant:
            by_detour[node] = distant
    return by_detour if indirect else ancestors
