"""The edges of a DAG that no longer path implies."""

from collections.abc import Sequence

_BLOCK = 4096


def transitive_reduction(predecessors: Sequence[Sequence[int]]) -> list[list[int]]:
    """For vertices numbered in a runnable order, with their predecessors in rising order.

    Ancestors are bit sets over one block of vertices at a time, and are followed only as far as the block's own edges
    reach. So memory is linear, and so is time unless edges are long.
    """
    count = len(predecessors)
    reach = [-1] * (count // _BLOCK + 1)
    for vertex, leaders in enumerate(predecessors):
        for leader in leaders:
            reach[leader // _BLOCK] = vertex
    kept: list[list[int]] = [[] for _ in range(count)]
    for block, last in enumerate(reach):
        first = block * _BLOCK
        ancestors = [0] * max(0, last + 1 - first)
        for vertex in range(first, last + 1):
            seen = 0
            for leader in reversed(predecessors[vertex]):  # only a later leader can imply an earlier one
                index = leader - first
                if index < 0:
                    break
                if index >= _BLOCK:
                    seen |= ancestors[index]
                elif not seen >> index & 1:
                    kept[vertex].append(leader)
                    seen |= ancestors[index] | 1 << index
            ancestors[vertex - first] = seen
    return [sorted(leaders) for leaders in kept]
