"""Defines the input of the partitioning algorithms, which holds only numbers and no part of the graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from graphmill.engine.dag.frozen import Dag, Edges
from graphmill.engine.dag.orders import post_order

Flow = tuple[int, tuple[int, ...]]
"""A computed tensor, as its bytes and its endpoints: the unit that produces it, followed by the units that read it."""


@dataclass(frozen=True)
class PartitionProblem:
    """A DAG of units in topological order. A unit is one task, or several tasks that must share a part."""

    predecessors: Edges
    successors: Edges
    members: Sequence[Sequence[int]]
    """The tasks of each unit."""
    flows: Sequence[Flow] = ()
    weights: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """The weights of each unit that has any, as indexes into `weight_bytes`."""
    weight_bytes: Sequence[int] = ()
    apart: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """The predecessors that must be in an earlier part, because their path to the unit leads through the main graph."""

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def size(self) -> int:
        """The number of units and edges, which is the number of steps in one pass over the graph."""
        return len(self) + sum(map(len, self.successors))

    def weight_of(self, units: Iterable[int]) -> int:
        """Returns the bytes of the weights that these units need. A shared weight counts once."""
        held = {weight for unit in units for weight in self.weights.get(unit, ())}
        return sum(self.weight_bytes[weight] for weight in held)

    def crossing_bytes(self, clusters: Sequence[int]) -> int:
        """Returns the bytes that cross between clusters. A tensor counts once for each cluster that it enters."""
        return sum(size * (len({clusters[unit] for unit in endpoints}) - 1) for size, endpoints in self.flows)


@dataclass(frozen=True)
class Labels:
    """The kinds of the units, as numbers. Only units of the same kind may share a part."""

    kinds: Sequence[int]
    """The kind of each unit."""
    caps: Mapping[int, int] = field(default_factory=dict)
    """The most weight bytes that a part may hold, for each kind that has a cap."""


def grouped(clusters: Sequence[int]) -> list[list[int]]:
    """Returns the units of each cluster."""
    groups: list[list[int]] = [[] for _ in range(max(clusters, default=-1) + 1)]
    for unit, cluster in enumerate(clusters):
        groups[cluster].append(unit)
    return groups


def renumbered(clusters: Sequence[int]) -> list[int]:
    """Returns the same clusters in the same order, numbered without gaps."""
    numbers = {cluster: number for number, cluster in enumerate(sorted(set(clusters)))}
    return [numbers[cluster] for cluster in clusters]


def contract(problem: PartitionProblem, uncut_edges: Iterable[tuple[int, int]]) -> PartitionProblem:
    """Merges the two ends of each given edge into one unit, together with any units that would close a cycle."""
    unit_of = _strong_components(problem, uncut_edges)
    groups = grouped(unit_of)
    dag = Dag.of(
        [{unit_of[p] for old in group for p in problem.predecessors[old]} - {new} for new, group in enumerate(groups)]
    )
    flows = ((size, tuple(dict.fromkeys(unit_of[old] for old in endpoints))) for size, endpoints in problem.flows)
    weights = (sorted({w for old in group for w in problem.weights.get(old, ())}) for group in groups)
    apart = (frozenset(unit_of[p] for old in group for p in problem.apart.get(old, ())) for group in groups)
    return PartitionProblem(
        dag.predecessors,
        dag.successors,
        [[task for old in group for task in problem.members[old]] for group in groups],
        [flow for flow in flows if len(flow[1]) > 1],
        {new: held for new, held in enumerate(weights) if held},
        problem.weight_bytes,
        {new: earlier for new, earlier in enumerate(apart) if earlier},
    )


def _strong_components(problem: PartitionProblem, uncut_edges: Iterable[tuple[int, int]]) -> list[int]:
    """Returns the strongly connected component of each unit when the given edges also point backwards.

    It uses Kosaraju's algorithm, which numbers the components in topological order.
    """
    forward, backward = [list(units) for units in problem.successors], [list(units) for units in problem.predecessors]
    for first, then in uncut_edges:
        forward[then].append(first)
        backward[first].append(then)
    component, count = [-1] * len(problem), 0
    for start in reversed(post_order(forward.__getitem__, reversed(range(len(problem))), allow_cycles=True)):
        if component[start] < 0:
            component[start], pending = count, [start]
            while pending:
                for unit in backward[pending.pop()]:
                    if component[unit] < 0:
                        component[unit] = count
                        pending.append(unit)
            count += 1
    return component
