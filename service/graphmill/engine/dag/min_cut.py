"""Finds a minimum cut between two nodes, with Dinic's algorithm."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import pairwise

Capacities = dict[int, dict[int, float]]


def source_side(edges: Iterable[tuple[int, int, float]], source: int, sink: int) -> set[int]:
    """Returns the smallest set that holds `source` but not `sink`, and whose leaving edges weigh the least."""
    unused: Capacities = defaultdict(lambda: defaultdict(float))
    for start, end, capacity in edges:
        unused[start][end] += capacity
    while sink in (distances := _distances(unused, source)):
        _fill_shortest_paths(unused, distances, source, sink)
    return set(distances)


def _distances(unused: Capacities, source: int) -> dict[int, int]:
    distances, queue = {source: 0}, [source]
    for node in queue:
        for successor, capacity in unused[node].items():
            if capacity > 0 and successor not in distances:
                distances[successor] = distances[node] + 1
                queue.append(successor)
    return distances


def _fill_shortest_paths(unused: Capacities, distances: dict[int, int], source: int, sink: int) -> None:
    onward = {node: [n for n in unused[node] if distances.get(n) == far + 1] for node, far in distances.items()}
    path = [source]
    while path:
        node = path[-1]
        if node == sink:
            flow = min(unused[start][end] for start, end in pairwise(path))
            for start, end in pairwise(path):
                unused[start][end] -= flow
                unused[end][start] += flow
            path = [source]
        elif not onward[node]:
            path.pop()
            if path:
                onward[path[-1]].pop()
        elif unused[node][onward[node][-1]] > 0:
            path.append(onward[node][-1])
        else:
            onward[node].pop()
