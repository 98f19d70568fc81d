"""Plans a partition, as data. The graph is not touched."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum

from graphmill.engine.ir import Model, Node
from graphmill.engine.plan.partition import bounds
from graphmill.engine.plan.partition.boundaries import Types
from graphmill.engine.plan.partition.clustering import Clustering, without_islands
from graphmill.engine.plan.partition.greedy import take_turns
from graphmill.engine.plan.partition.labelling import Kind, Labeller
from graphmill.engine.plan.partition.pipeline_stages import assign_stages
from graphmill.engine.plan.partition.problem import Labels, Problem, renumbered
from graphmill.engine.plan.partition.refining import refine
from graphmill.engine.plan.partition.units import Units
from graphmill.engine.spec.partition import PartitionSpec


@dataclass(frozen=True)
class Plan:
    units: Units
    kinds: list[Kind]
    """What the labels' numbers stand for."""
    unrefined: Clustering
    clusters: list[int]
    """The cluster of each unit."""
    labeller: Labeller | None = None
    """For engines and shapes."""
    costs: Sequence[float] = field(default_factory=list)
    """For stages, the microseconds of each unit."""


def plan_engines(model: Model, spec: PartitionSpec, units: Units, types: Types) -> Plan:
    """By engine or by shape."""
    labeller = Labeller(model, spec, units, types)
    found = without_islands(units.problem, labeller.labels, labeller.min_nodes, labeller.fallback)
    clusters = refine(units.problem, found.labels, found.clusters, labeller.min_nodes)
    return Plan(units, labeller.kinds, found, clusters, labeller)


def plan_stages(spec: PartitionSpec, units: Units, micros: Mapping[Node, float]) -> Plan:
    problem, nodes = units.problem, units.frozen.nodes
    costs = [fsum([micros[nodes[task]] for task in tasks]) for tasks in problem.members]
    stages = assign_stages(units, spec, costs)
    kinds = [Kind(f"stage{stage}") for stage in sorted(set(stages))]
    found = _stage_clusters(problem, Labels(renumbered(stages)), len(kinds))
    return Plan(units, kinds, found, found.clusters, costs=costs)


def _stage_clusters(problem: Problem, labels: Labels, count: int) -> Clustering:
    """A stage is one cluster, unless a path leaves it through the root graph and comes back."""
    if not problem.apart:
        return Clustering(labels, list(labels.kinds), [], count, "each stage is one part")
    tails, clusters = bounds.tails(problem, labels.kinds), take_turns(problem, labels, labels.kinds)
    why = "each stage is a part, or several where a path leads through a variable"
    return Clustering(labels, clusters, tails, max(count, *tails), why)
