"""Assigns the vertices of a DAG to layers so that its edges are short, by the network simplex method.

The method is from Gansner, Koutsofios, North and Vo, "A technique for drawing directed graphs" (1993).
"""

from collections.abc import Iterable

Pair = tuple[int, int]
_MAX_EXCHANGES = 200


def simple_ranks(pairs: list[Pair]) -> dict[int, int]:
    """Puts each sink as high as it can be, and every other vertex just above its highest successor.

    `pairs` must be in topological order of their sources.
    """
    earliest = {vertex: 0 for pair in pairs for vertex in pair}
    for a, b in pairs:
        earliest[b] = max(earliest[b], earliest[a] + 1)
    latest: dict[int, int] = {}
    for a, b in reversed(pairs):
        above = latest.get(b, earliest[b]) - 1
        latest[a] = min(latest.get(a, above), above)
    return earliest | latest


def shortest_ranks(pairs: list[Pair]) -> dict[int, int]:
    """Returns the layers, from 0, that minimize the total length of the edges of a connected graph."""
    rank = simple_ranks(pairs)
    edges_at: dict[int, list[Pair]] = {vertex: [] for vertex in rank}
    pull = dict.fromkeys(rank, 0)  # by how much a vertex's edges get shorter when it moves down one layer
    for a, b in pairs:
        edges_at[a].append((a, b))
        edges_at[b].append((a, b))
        pull[a], pull[b] = pull[a] + 1, pull[b] - 1
    tree = _tight_tree(pairs, edges_at, rank)
    for _ in range(_MAX_EXCHANGES):
        if not (found := _edge_to_stretch(tree, pull)):
            break
        (a, b), side = found
        opposed = [(c, d) for v in side for c, d in edges_at[v] if (c in side) == (b in side) != (d in side)]
        c, d = _tighten(opposed, side, rank)
        del tree[a][b], tree[b][a]
        tree[c][d] = tree[d][c] = c, d
    top = min(rank.values())
    return {vertex: layer - top for vertex, layer in rank.items()}


def _tighten(leaving: Iterable[Pair], group: dict[int, None], rank: dict[int, int]) -> Pair:
    """Moves a group of vertices until the shortest of these edges spans one layer, and returns that edge."""
    a, b = min(leaving, key=lambda pair: rank[pair[1]] - rank[pair[0]])
    step = (rank[b] - rank[a] - 1) * (1 if a in group else -1)
    for vertex in group if step else ():
        rank[vertex] += step
    return a, b


def _tight_tree(pairs: list[Pair], edges_at: dict[int, list[Pair]], rank: dict[int, int]) -> dict[int, dict[int, Pair]]:
    """Returns a spanning tree whose edges each span one layer, as the edge to each neighbour. It adjusts `rank`."""
    tree: dict[int, dict[int, Pair]] = {vertex: {} for vertex in rank}
    reached = {pairs[0][0]: None}
    pending = list(edges_at[pairs[0][0]])
    while len(reached) < len(rank):
        if not pending:
            pending.append(_tighten(((a, b) for a, b in pairs if (a in reached) != (b in reached)), reached, rank))
        a, b = pending.pop()
        if (a in reached) != (b in reached) and rank[b] - rank[a] == 1:
            new = b if a in reached else a
            reached[new] = None
            tree[a][b] = tree[b][a] = a, b
            pending += edges_at[new]
    return tree


def _edge_to_stretch(tree: dict[int, dict[int, Pair]], pull: dict[int, int]) -> tuple[Pair, dict[int, None]] | None:
    """Returns the tree edge whose stretching shortens the other edges most, with the vertices on one side of it."""
    root = next(iter(tree))
    order, parent = [root], {root: root}
    for vertex in order:
        for neighbour in tree[vertex]:
            if neighbour not in parent:
                parent[neighbour] = vertex
                order.append(neighbour)
    subtree_pull, best, best_gain = dict(pull), root, 0
    for vertex in order[:0:-1]:
        above, force = parent[vertex], subtree_pull[vertex]
        subtree_pull[above] += force
        if force and (gain := force if tree[vertex][above][1] == vertex else -force) > best_gain:
            best, best_gain = vertex, gain
    if best == root:
        return None
    side = [best]
    for vertex in side:
        side += (neighbour for neighbour in tree[vertex] if neighbour != parent[vertex])
    return tree[best][parent[best]], dict.fromkeys(side)
