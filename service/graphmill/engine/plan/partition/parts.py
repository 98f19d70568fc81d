"""Lists the parts of a plan in terms of the graph: their nodes, and the values that enter and leave them."""

from dataclasses import dataclass, field

from graphmill.engine.ir import ONNX, Model, Node, Value
from graphmill.engine.plan.partition.labelling import Kind
from graphmill.engine.plan.partition.partition_plan import PartitionPlan
from graphmill.engine.plan.partition.problem import grouped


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
