"""Finds which nodes of a DAG reach which: for many pairs at once, and to drop the edges that longer paths imply."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

Pair = tuple[int, int]
_SOURCES_PER_SWEEP = 2048
_SWEEPS = 64
_BLOCK = 4096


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


def transitive_reduction(predecessors: Sequence[Sequence[int]]) -> list[list[int]]:
    """Returns the predecessors that each vertex keeps.

    The vertices must be numbered in topological order, and their predecessors listed in ascending order.

    Ancestors are kept as bit sets over one block of vertices at a time, and only up to the last vertex that the block
    has an edge to. So memory is linear, and time is linear too unless the edges are long.
    """
    count = len(predecessors)
    reach = [-1] * (count // _BLOCK + 1)
    for vertex, sources in enumerate(predecessors):
        for predecessor in sources:
            reach[predecessor // _BLOCK] = vertex
    kept: list[list[int]] = [[] for _ in range(count)]
    for block, last in enumerate(reach):
        first = block * _BLOCK
        ancestors = [0] * max(0, last + 1 - first)
        for vertex in range(first, last + 1):
            seen = 0
            for predecessor in reversed(predecessors[vertex]):  # only a later one can imply an earlier one
                index = predecessor - first
                if index < 0:
                    break
                if index >= _BLOCK:
                    seen |= ancestors[index]
                elif not seen >> index & 1:
                    kept[vertex].append(predecessor)
                    seen |= ancestors[index] | 1 << index
            ancestors[vertex - first] = seen
    return [sorted(sources) for sources in kept]
