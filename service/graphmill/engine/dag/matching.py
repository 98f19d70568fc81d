"""Finds a maximum matching in a bipartite graph, with the Hopcroft-Karp algorithm."""

from collections.abc import Sequence

FREE = -1


def maximum_matching(options: Sequence[Sequence[int]]) -> list[int]:
    """Returns the right vertex that each left vertex is matched with, or `FREE` if it has none.

    `options` holds the right vertices that each left vertex may take. Both sides have the same number of vertices.
    """
    partner, taken_by = [FREE] * len(options), [FREE] * len(options)
    while True:
        roots = [left for left, right in enumerate(partner) if right == FREE and options[left]]
        depth = _layers(roots, options, taken_by)
        if not sum(_augment(root, options, depth, partner, taken_by) for root in roots):
            return partner


def _layers(roots: list[int], options: Sequence[Sequence[int]], taken_by: list[int]) -> dict[int, int]:
    """Returns the distance of each left vertex from the unmatched `roots`, along alternating paths."""
    depth, queue = dict.fromkeys(roots, 0), list(roots)
    for left in queue:
        for right in options[left]:
            if (holder := taken_by[right]) != FREE and holder not in depth:
                depth[holder] = depth[left] + 1
                queue.append(holder)
    return depth


def _augment(
    root: int, options: Sequence[Sequence[int]], depth: dict[int, int], partner: list[int], taken_by: list[int]
) -> bool:
    """Looks for an augmenting path from `root` along the layers, applies it, and returns whether there was one.

    A vertex is entered only once in each phase.
    """
    path = [(root, iter(options[root]))]
    while path:
        left, untried = path[-1]
        right = next(untried, None)
        if right is None:
            path.pop()
        elif (holder := taken_by[right]) == FREE:
            for left, _ in reversed(path):
                taken_by[right] = left
                partner[left], right = right, partner[left]
            return True
        elif depth.get(holder) == len(path):
            del depth[holder]
            path.append((holder, iter(options[holder])))
    return False
