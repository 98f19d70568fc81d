"""Computes the transitive reduction of a DAG: the edges that no longer path implies."""

from collections.abc import Sequence

_BLOCK = 4096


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
