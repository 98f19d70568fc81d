"""What the planners work on: integers, with no graph behind them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from graphmill.engine.dag.frozen import Dag, Edges
from graphmill.engine.dag.orders import post_order

Flow = tuple[int, tuple[int, ...]]
"""A computed tensor's bytes, and its producer followed by its readers."""


@dataclass(frozen=True)
class Problem:
    """Units in a runnable order. A unit is one task, or several that cannot be parted."""

    predecessors: Edges
    successors: Edges
    members: Sequence[Sequence[int]]
    """The tasks of each unit."""
    flows: Sequence[Flow] = ()
    weights: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """For each unit that needs any, its weights, as places in `weight_bytes`."""
    weight_bytes: Sequence[int] = ()
    apart: Mapping[int, frozenset[int]] = field(default_factory=dict)
    """Predecessors that must be in an earlier part, because the way from them leads through the root graph."""

    def __len__(self) -> int:
        return len(self.members)

    @cached_property
    def size(self) -> int:
        """The steps in one walk over it."""
        return len(self) + sum(map(len, self.successors))

    def weight_of(self, units: Iterable[int]) -> int:
        """A weight that several of them share counts once."""
        held = {weight for unit in units for weight in self.weights.get(unit, ())}
        return sum(self.weight_bytes[weight] for weight in held)

    def crossing_bytes(self, clusters: Sequence[int]) -> int:
        """A tensor counts once for each part that it enters."""
        return sum(size * (len({clusters[unit] for unit in pins}) - 1) for size, pins in self.flows)


@dataclass(frozen=True)
class Labels:
    """Only units of one kind may share a part."""

    kinds: Sequence[int]
    """The kind of each unit."""
    caps: Mapping[int, int] = field(default_factory=dict)
    """The most weight bytes in a part, for the kinds that have a cap."""


def grouped(clusters: Sequence[int]) -> list[list[int]]:
    """The units of each cluster."""
    groups: list[list[int]] = [[] for _ in range(max(clusters, default=-1) + 1)]
    for unit, cluster in enumerate(clusters):
        groups[cluster].append(unit)
    return groups


def renumbered(clusters: Sequence[int]) -> list[int]:
    """The same clusters in the same order, without empty ones."""
    numbers = {cluster: number for number, cluster in enumerate(sorted(set(clusters)))}
    return [numbers[cluster] for cluster in clusters]


def contract(problem: Problem, bonds: Iterable[tuple[int, int]]) -> Problem:
    """Join the two ends of each of these edges into one unit, with all that would otherwise close a cycle."""
    unit_of = _strong_components(problem, bonds)
    groups = grouped(unit_of)
    dag = Dag.of(
        [{unit_of[p] for old in group for p in problem.predecessors[old]} - {new} for new, group in enumerate(groups)]
    )
    flows = ((size, tuple(dict.fromkeys(unit_of[old] for old in pins))) for size, pins in problem.flows)
    weights = (sorted({w for old in group for w in problem.weights.get(old, ())}) for group in groups)
    apart = (frozenset(unit_of[p] for old in group for p in problem.apart.get(old, ())) for group in groups)
    return Problem(
        dag.predecessors,
        dag.successors,
        [[task for old in group for task in problem.members[old]] for group in groups],
        [flow for flow in flows if len(flow[1]) > 1],
        {new: held for new, held in enumerate(weights) if held},
        problem.weight_bytes,
        {new: leaders for new, leaders in enumerate(apart) if leaders},
    )


def _strong_components(problem: Problem, bonds: Iterable[tuple[int, int]]) -> list[int]:
    """Kosaraju's, with each bond also pointing backwards. Components are numbered in a runnable order."""
    forward, backward = [list(units) for units in problem.successors], [list(units) for units in problem.predecessors]
    for first, then in bonds:
        forward[then].append(first)
        backward[first].append(then)
    component, count = [-1] * len(problem), 0
    for start in reversed(post_order(forward, reversed(range(len(problem))), allow_cycles=True)):
        if component[start] < 0:
            component[start], pending = count, [start]
            while pending:
                for unit in backward[pending.pop()]:
                    if component[unit] < 0:
                        component[unit] = count
                        pending.append(unit)
            count += 1
    return component
