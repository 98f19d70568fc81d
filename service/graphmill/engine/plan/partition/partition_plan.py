"""Plans a partition and returns it as data, without changing the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum

from graphmill.engine.ir import Model, Node
from graphmill.engine.plan.partition import bounds
from graphmill.engine.plan.partition.boundaries import BoundaryTypes
from graphmill.engine.plan.partition.clustering import Clustering, greedy_clusters, without_small_clusters
from graphmill.engine.plan.partition.labelling import Kind, Labeller
from graphmill.engine.plan.partition.pipeline_stages import assign_stages
from graphmill.engine.plan.partition.problem import Labels, PartitionProblem, renumbered
from graphmill.engine.plan.partition.refining import refine
from graphmill.engine.plan.partition.units import Units
from graphmill.engine.spec.partition import PartitionSpec


@dataclass(frozen=True)
class PartitionPlan:
    units: Units
    kinds: list[Kind]
    """The kind that each number in the labels stands for."""
    unrefined: Clustering
    clusters: list[int]
    """The cluster of each unit."""
    labeller: Labeller | None = None
    """Set only in a partition by engine or by shape."""
    costs: Sequence[float] = field(default_factory=list)
    """The microseconds of each unit. Set only in a partition by stages."""
    node_costs: Mapping[Node, float] = field(default_factory=dict)
    """The microseconds of each task, which add up to `costs`."""
    measured_us: Sequence[float] = ()
    """The measured time of each cluster, if the stages were timed."""


def plan_engines(model: Model, spec: PartitionSpec, units: Units, types: BoundaryTypes) -> PartitionPlan:
    """Plans a partition by engine or by shape."""
    labeller = Labeller(model, spec, units, types)
    found = without_small_clusters(units.problem, labeller.labels, labeller.min_nodes, labeller.fallback)
    clusters = refine(units.problem, found.labels, found.clusters, labeller.min_nodes)
    return PartitionPlan(units, labeller.kinds, found, clusters, labeller)


def plan_stages(spec: PartitionSpec, units: Units, micros: Mapping[Node, float]) -> PartitionPlan:
    """Plans a partition into pipeline stages. `micros` holds the cost of each task."""
    problem, nodes = units.problem, units.frozen.nodes
    costs = [fsum([micros[nodes[task]] for task in tasks]) for tasks in problem.members]
    stages = assign_stages(units, spec, costs)
    kinds = [Kind(f"stage{stage}") for stage in sorted(set(stages))]
    found = _stage_clusters(problem, Labels(renumbered(stages)), len(kinds))
    return PartitionPlan(units, kinds, found, found.clusters, costs=costs, node_costs=micros)


def _stage_clusters(problem: PartitionProblem, labels: Labels, count: int) -> Clustering:
    """Returns one cluster for each stage, or several where a path leaves it through the main graph and returns."""
    if not problem.apart:
        return Clustering(labels, list(labels.kinds), [], count, "each stage is one part")
    tails, clusters = bounds.tails(problem, labels.kinds), greedy_clusters(problem, labels, labels.kinds)
    why = "each stage is a part, or several where a path leads through a variable"
    return Clustering(labels, clusters, tails, max(count, *tails), why)
