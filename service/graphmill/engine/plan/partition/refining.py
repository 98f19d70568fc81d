"""Moves units between clusters so that fewer bytes cross between parts. The number of clusters never rises.

A unit is called free if it could be in more than one cluster.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

from graphmill.engine.plan.partition.bounds import tails
from graphmill.engine.plan.partition.clustering import greedy_clusters
from graphmill.engine.plan.partition.problem import Labels, PartitionProblem, grouped, renumbered

REFINE_STEPS = 200_000
_MAX_FORCED_MOVES = 400
_NEIGHBOURS_TRIED = 6
_STEPS_PER_GROUP_MEMBER = 20
_OTHER_STARTS, _SIZE_FOR_OTHER_STARTS = 3, 50_000

Moves = dict[int, int]
"""The new cluster of each unit that moves."""


def refine(
    problem: PartitionProblem, labels: Labels, clusters: Sequence[int], min_nodes: int = 1, steps: int = REFINE_STEPS
) -> list[int]:
    """Returns the improved cluster of each unit.

    The caps still hold, and no cluster shrinks below `min_nodes` tasks.
    """
    if max(clusters, default=-1) + 1 <= len(set(labels.kinds)):
        return list(clusters)
    starts = [clusters, *(_other_starts(problem, labels, clusters) if min_nodes == 1 else ())]
    results = [_Refiner(problem, labels, start, min_nodes, steps // len(starts)).improve() for start in starts]
    return (
        results[0]
        if len(results) == 1
        else min(results, key=lambda result: (max(result), problem.crossing_bytes(result)))
    )


def _other_starts(problem: PartitionProblem, labels: Labels, clusters: Sequence[int]) -> Iterator[list[int]]:
    """Yields clusterings that start with another kind and have no more clusters. Moves alone cannot reach them."""
    if problem.size > _SIZE_FOR_OTHER_STARTS:
        return
    first_units = {
        labels.kinds[unit]: unit for unit, predecessors in enumerate(problem.predecessors) if not predecessors
    }
    first_units.pop(labels.kinds[clusters.index(0)])
    priority = [-tail for tail in tails(problem, labels.kinds)] if first_units else []
    for unit in list(first_units.values())[:_OTHER_STARTS]:
        found = greedy_clusters(problem, labels, [*priority[:unit], -len(problem) - 1, *priority[unit + 1 :]])
        if max(found) <= max(clusters):
            yield found


class _Refiner:
    """A local search that starts from one clustering and has a budget of steps."""

    def __init__(
        self, problem: PartitionProblem, labels: Labels, clusters: Sequence[int], min_nodes: int, steps: int
    ) -> None:
        self.clusters = list(clusters)
        self._problem, self._kinds, self._caps, self._steps = problem, labels.kinds, labels.caps, steps
        groups = grouped(clusters)
        self._kind_of = [labels.kinds[units[0]] for units in groups]
        self._clusters_of: dict[int, list[int]] = defaultdict(list)
        for cluster, kind in enumerate(self._kind_of):
            self._clusters_of[kind].append(cluster)
        self._tasks = [sum(len(problem.members[unit]) for unit in units) for units in groups] if min_nodes > 1 else []
        self._min_nodes = min_nodes
        self._loads = [problem.weight_of(units) for units in groups] if labels.caps else []
        self._holders = Counter((clusters[u], w) for u in problem.weights if labels.caps for w in problem.weights[u])
        self._earliest, self._latest = self._extremes(later=False), self._extremes(later=True)
        self._flows: dict[int, list[int]] = {u: [] for u, last in enumerate(self._latest) if self._earliest[u] < last}
        """The flows that each free unit produces or reads."""
        for flow, (_, endpoints) in enumerate(problem.flows):
            for unit in endpoints:
                if unit in self._flows:
                    self._flows[unit].append(flow)
        self._endpoints: dict[int, dict[int, int]] = {}
        """For each flow that has been looked at, the number of its units in each cluster."""

    def improve(self) -> list[int]:
        flows, clusters = self._problem.flows, self.clusters
        crossing = [flow for flow in flows if len({clusters[unit] for unit in flow[1]}) > 1]
        # The largest tensors go first, because the steps run out on a large graph.
        crossing.sort(key=itemgetter(0), reverse=True)
        first = dict.fromkeys(unit for _, endpoints in crossing for unit in endpoints if unit in self._flows)
        for group in self._free_groups(first):
            if 1 < len(group) < self._steps // _STEPS_PER_GROUP_MEMBER:
                self._attempt({unit: self._latest[unit] for unit in group if self._latest[unit] != self.clusters[unit]})
        units, gained = list(first | dict.fromkeys(reversed(self._flows))), True
        while gained:
            gained = False
            for unit in units:
                if self._steps < 0:
                    break
                for target in self._targets(unit):
                    if target != self.clusters[unit] and (moves := self._forced_moves(unit, target)):
                        gained |= self._attempt(moves)
            units.reverse()
        return renumbered(self.clusters)

    def _nearest(self, kind: int, limit: int, later: bool) -> int:
        """Returns the nearest cluster of a kind that is at `limit` or beyond it, in the given direction."""
        places = self._clusters_of[kind]
        return places[bisect_left(places, limit) if later else bisect_right(places, limit) - 1]

    def _extremes(self, later: bool) -> list[int]:
        """Returns the latest or the earliest cluster that each unit can reach if all other units move the same way."""
        problem, kinds, kind_of, found = self._problem, self._kinds, self._kind_of, list(self.clusters)
        fixed = {*problem.apart, *(unit for units in problem.apart.values() for unit in units)}
        edges, tightest, end = (problem.successors, min, len(kind_of) - 1) if later else (problem.predecessors, max, 0)
        place_of = found.__getitem__
        for unit in reversed(range(len(found))) if later else range(len(found)):
            limit = tightest(map(place_of, edges[unit])) if edges[unit] else end
            if limit != found[unit] and unit not in fixed:
                found[unit] = limit if kind_of[limit] == kinds[unit] else self._nearest(kinds[unit], limit, not later)
        return found

    def _free_groups(self, starts: Iterable[int]) -> Iterator[list[int]]:
        """Yields the connected groups of free units.

        Some units reduce the crossing bytes only if they move together.
        """
        seen = set[int]()
        for start in starts:
            if start in seen or self._steps < 0:
                continue
            seen.add(start)
            group = [start]
            for unit in group:
                for other in (*self._problem.predecessors[unit], *self._problem.successors[unit]):
                    if other in self._flows and other not in seen:
                        seen.add(other)
                        group.append(other)
            yield group

    def _targets(self, unit: int) -> list[int]:
        """Returns the nearest clusters that are worth trying for a unit."""
        first, last, kind = self._earliest[unit], self._latest[unit], self._kinds[unit]
        found = {first, last}
        for flow in self._flows[unit]:
            endpoints = self._endpoints_of(flow)
            self._steps -= len(endpoints)
            found.update(cluster for cluster in endpoints if first < cluster < last and self._kind_of[cluster] == kind)
        here = self.clusters[unit]
        return sorted(found - {here}, key=lambda cluster: (abs(cluster - here), cluster))[:_NEIGHBOURS_TRIED]

    def _forced_moves(self, unit: int, target: int) -> Moves | None:
        """Returns a move together with the moves that it forces on other units, or None if there are too many."""
        later = target > self.clusters[unit]
        edges = self._problem.successors if later else self._problem.predecessors
        moves, pending = {unit: target}, [unit]
        while pending:
            mover = pending.pop()
            limit = moves[mover]
            self._steps -= 1 + len(edges[mover])
            for other in edges[mover]:
                place = moves.get(other, self.clusters[other])
                if place < limit if later else place > limit:
                    moves[other] = self._nearest(self._kinds[other], limit, later)
                    pending.append(other)
            if len(moves) > _MAX_FORCED_MOVES:
                return None
        return moves

    def _attempt(self, moves: Moves) -> bool:
        """Makes the moves if they reduce the crossing bytes and break no limit. Returns whether it made them."""
        back = {unit: self.clusters[unit] for unit in moves}
        if self._apply(moves) < 0 and self._is_allowed(moves, back):
            return True
        self._apply(back)
        return False

    def _is_allowed(self, moves: Moves, back: Moves) -> bool:
        caps, kind_of = self._caps, self._kind_of
        if any(self._loads[c] > caps[kind_of[c]] for c in moves.values() if kind_of[c] in caps):
            return False
        return not self._tasks or not any(0 < self._tasks[cluster] < self._min_nodes for cluster in back.values())

    def _apply(self, moves: Moves) -> int:
        """Makes the moves, and returns the change in crossing bytes."""
        change = 0
        for unit, target in moves.items():
            source = self.clusters[unit]
            self._steps -= 1 + len(self._flows[unit])
            for flow in self._flows[unit]:
                endpoints = self._endpoints_of(flow)
                before = len(endpoints)
                if left := endpoints.pop(source) - 1:
                    endpoints[source] = left
                endpoints[target] = endpoints.get(target, 0) + 1
                change += self._problem.flows[flow][0] * (len(endpoints) - before)
            self.clusters[unit] = target
            if self._tasks or self._loads:
                self._update_totals(unit, source, -1)
                self._update_totals(unit, target, 1)
        return change

    def _update_totals(self, unit: int, cluster: int, sign: int) -> None:
        """Adds a unit's tasks and weights to a cluster's totals, or subtracts them if `sign` is -1."""
        if self._tasks:
            self._tasks[cluster] += sign * len(self._problem.members[unit])
        for weight in self._problem.weights.get(unit, ()) if self._loads else ():
            self._holders[cluster, weight] += sign
            if self._holders[cluster, weight] == max(sign, 0):
                self._loads[cluster] += sign * self._problem.weight_bytes[weight]

    def _endpoints_of(self, flow: int) -> dict[int, int]:
        endpoints = self._endpoints.get(flow)
        if endpoints is None:
            endpoints = self._endpoints[flow] = {}
            for unit in self._problem.flows[flow][1]:
                endpoints[self.clusters[unit]] = endpoints.get(self.clusters[unit], 0) + 1
        return endpoints
