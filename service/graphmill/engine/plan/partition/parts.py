"""A plan in terms of the graph: each part's nodes, and what enters and leaves it."""

from dataclasses import dataclass, field

from graphmill.engine.ir import ONNX, Model, Node, Value
from graphmill.engine.plan.partition.labelling import Kind
from graphmill.engine.plan.partition.planning import Plan
from graphmill.engine.plan.partition.problem import grouped


@dataclass
class Part:
    kind: Kind
    units: list[int]
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Value] = field(default_factory=list)
    """Each once. Constants are not among them."""
    constants: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)
    call: str = ""
    """The node that calls it, once the graph of calls is built."""


def task_clusters(plan: Plan) -> list[int]:
    clusters = [0] * len(plan.units.frozen.nodes)
    for cluster, tasks in zip(plan.clusters, plan.units.problem.members, strict=True):
        for task in tasks:
            clusters[task] = cluster
    return clusters


def list_parts(model: Model, plan: Plan, default: Kind) -> list[Part]:
    """In a runnable order. An ONNX model that computes nothing gets one part of the default kind."""
    frozen, clusters = plan.units.frozen, task_clusters(plan)
    parts = [Part(plan.kinds[plan.unrefined.labels.kinds[units[0]]], units) for units in grouped(plan.clusters)]
    for node, cluster in zip(frozen.nodes, clusters, strict=True):
        parts[cluster].nodes.append(node)
    tasks = set(frozen.nodes)
    for tensor, value in zip(frozen.dag.tensors, frozen.values, strict=True):
        home = None if tensor.producer is None else clusters[tensor.producer]
        others = {clusters[reader] for reader in tensor.readers} - {home}
        for cluster in others:
            (parts[cluster].constants if tensor.kind == "constant" else parts[cluster].inputs).append(value)
        if home is not None and (others or tensor.is_output):
            parts[home].outputs.append(value)
    if model.dialect == ONNX:
        parts = parts or [Part(default, [])]
        _give_every_output(model, parts, tasks)
    return parts


def _give_every_output(model: Model, parts: list[Part], tasks: set[Node]) -> None:
    """The parts alone must give the model's outputs, and an ONNX model cannot have none."""
    last = parts[-1]
    for value in dict.fromkeys(model.graph.outputs):
        if value.producer not in tasks:
            held = last.inputs if value in model.graph.inputs else last.constants
            held.extend([] if value in held else [value])
            last.outputs.append(value)
    for part in parts:
        if not part.outputs:
            part.outputs = [value for value in part.nodes[-1].outputs if value.name]
