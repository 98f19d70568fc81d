"""Plans a partition and returns it as data, without changing the graph, and lists its parts in terms of the graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import fsum

from graphmill.engine.ir import ONNX, Model, Node, Value
from graphmill.engine.plan.partition import bounds
from graphmill.engine.plan.partition.boundaries import BoundaryTypes
from graphmill.engine.plan.partition.clustering import Clustering, greedy_clusters, without_small_clusters
from graphmill.engine.plan.partition.labelling import Kind, Labeller
from graphmill.engine.plan.partition.pipeline_stages import assign_stages
from graphmill.engine.plan.partition.problem import Labels, PartitionProblem, grouped, renumbered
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


@dataclass
class Part:
    kind: Kind
    units: list[int]
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    """The values that enter the part, each listed once. Constants are listed separately."""
    constants: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    call: str = ""
    """The name of the node that calls the part. It is set when the graph of calls is built."""


def task_clusters(plan: PartitionPlan) -> list[int]:
    """Returns the cluster of each task."""
    clusters = [0] * len(plan.units.frozen.nodes)
    for cluster, tasks in zip(plan.clusters, plan.units.problem.members, strict=True):
        for task in tasks:
            clusters[task] = cluster
    return clusters


def list_parts(model: Model, plan: PartitionPlan, default: Kind) -> list[Part]:
    """Returns the parts in running order. An ONNX model that computes nothing gets one part of the default kind."""
    frozen, clusters = plan.units.frozen, task_clusters(plan)
    parts = [Part(plan.kinds[plan.unrefined.labels.kinds[units[0]]], units) for units in grouped(plan.clusters)]
    for node, cluster in zip(frozen.nodes, clusters, strict=True):
        parts[cluster].nodes.append(node)
    tasks = set(frozen.nodes)
    for tensor, value in zip(frozen.dag.tensors, frozen.values, strict=True):
        source = None if tensor.producer is None else clusters[tensor.producer]
        others = {clusters[reader] for reader in tensor.readers} - {source}
        for cluster in others:
            (parts[cluster].constants if tensor.kind == "constant" else parts[cluster].inputs).append(value)
        if source is not None and (others or tensor.is_output):
            parts[source].outputs.append(value)
    if model.dialect == ONNX:
        parts = parts or [Part(default, [])]
        _add_missing_outputs(model, parts, tasks)
    return parts


def _add_missing_outputs(model: Model, parts: list[Part], tasks: set[Node]) -> None:
    """Makes the last part return the model's outputs that no task computes.

    It also gives an output to each part that has none, because an ONNX model needs at least one.
    """
    last = parts[-1]
    for value in dict.fromkeys(model.graph.outputs):
        if value.producer not in tasks:
            held = last.inputs if value in model.graph.inputs else last.constants
            held.extend([] if value in held else [value])
            last.outputs.append(value)
    for part in parts:
        if not part.outputs:
            part.outputs = [value for value in part.nodes[-1].outputs if value.name]
