"""Maximum bipartite matching, by Hopcroft and Karp's method."""

from collections.abc import Sequence

FREE = -1


def maximum_matching(options: Sequence[Sequence[int]]) -> list[int]:
    """Each left vertex's partner among its `options`, or `FREE`. Both sides are numbered alike."""
    partner, taken_by = [FREE] * len(options), [FREE] * len(options)
    while True:
        roots = [left for left, right in enumerate(partner) if right == FREE and options[left]]
        depth = _layers(roots, options, taken_by)
        if not sum(_augment(root, options, depth, partner, taken_by) for root in roots):
            return partner


def _layers(roots: list[int], options: Sequence[Sequence[int]], taken_by: list[int]) -> dict[int, int]:
    depth, queue = dict.fromkeys(roots, 0), list(roots)
    for left in queue:
        for right in options[left]:
            if (rival := taken_by[right]) != FREE and rival not in depth:
                depth[rival] = depth[left] + 1
                queue.append(rival)
    return depth


def _augment(
    root: int, options: Sequence[Sequence[int]], depth: dict[int, int], partner: list[int], taken_by: list[int]
) -> bool:
    """Follow the layers to a free right vertex and flip that path. A vertex is entered once in each phase."""
    path = [(root, iter(options[root]))]
    while path:
        left, untried = path[-1]
        right = next(untried, None)
        if right is None:
            path.pop()
        elif (rival := taken_by[right]) == FREE:
            for left, _ in reversed(path):
                taken_by[right] = left
                partner[left], right = right, partner[left]
            return True
        elif depth.get(rival) == len(path):
            del depth[rival]
            path.append((rival, iter(options[rival])))
    return False
