"""Gives each task its cost and its share of the device.

A cost comes from the first source that has one: a profile, a mark, a measurement or an estimate.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import fsum

from graphmill.engine.cost.flops import device_share, roofline
from graphmill.engine.cost.fused_kernels import share_kernels
from graphmill.engine.cost.measuring import Measurement
from graphmill.engine.cost.name_matching import match_profile
from graphmill.engine.cost.profile_reader import read_profile, read_shares
from graphmill.engine.errors import LimitExceededError
from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.job import Job
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.ops.effects import is_task, nodes_on_weights
from graphmill.engine.report.schedule import CostReport, ProfileMatch
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.isolation.system import cpu_name
from graphmill.engine.runtime.streams import contention, stream_cores, wait_us
from graphmill.engine.spec.schedule import DeviceSpec, StreamsSpec

MAX_COST_US = 1e18
_MOST_THREADS_TRIED = 8


@dataclass
class Costs:
    """The cost of every task of a model, including the tasks in subgraphs."""

    micros: dict[Node, float] = field(default_factory=dict)
    sources: dict[Node, str] = field(default_factory=dict)
    """Where each cost came from: `profile`, `cost_us`, `measured`, `roofline` or `from_weights`."""
    profiled_shares: dict[Node, float] = field(default_factory=dict)
    """The share of the device that a task fills, where the profile gives it."""
    report: CostReport = field(default_factory=lambda: CostReport(sources={}))


def find_costs(
    job: Job,
    model: Model,
    types: Mapping[Value, TensorType],
    device: DeviceSpec | None = None,
    measurement: Measurement | None = None,
) -> Costs:
    """Returns the costs of the model's tasks, using the job's profile if it has one."""
    tasks = list(filter(is_task, model.graph.all_nodes()))
    profile = job.files.profile
    match = None if profile is None else match_profile(job, model, types, read_profile(profile), tasks)
    measured = _measured_costs(model, types, measurement) if measurement else None
    costs = node_costs(model, types, device, match.micros if match else None, measured)
    estimated = (node for node in tasks if costs.sources[node] == "roofline" and not node.subgraphs)
    costs.report = CostReport(
        sources=dict(sorted(Counter(costs.sources.values()).items())),
        unsized_nodes=sum(
            any(types[value].nbytes is None for value in node.outputs if value.uses) for node in estimated
        ),
        cpu=cpu_name() if measurement else None,
    )
    if profile is not None and match is not None:
        shares = read_shares(profile, set(match.names.values()), device.cores if device else None)
        costs.profiled_shares = {node: shares[name] for node, name in match.names.items() if name in shares}
        count = len(match.micros)
        matched = ProfileMatch(matched_nodes=count, share=count / len(tasks), unused_names=len(match.unused))
        costs.report.profile = matched
    return costs


def _measured_costs(model: Model, types: Mapping[Value, TensorType], measurement: Measurement) -> dict[Node, float]:
    """Returns the microseconds of each node. One that the runtime removed, or computed on loading, costs nothing."""
    shared = share_kernels(model, measurement.kernels, types)
    return dict.fromkeys(model.graph.nodes, 0.0) | shared | measurement.nested


def node_costs(
    model: Model,
    types: Mapping[Value, TensorType],
    device: DeviceSpec | None = None,
    profiled: Mapping[Node, float] | None = None,
    measured: Mapping[Node, float] | None = None,
) -> Costs:
    """Returns the cost of each task.

    The estimate for a node with subgraphs is one launch plus its bodies on one stream. A loop counts as one iteration.
    """
    costs, device, profiled, measured = Costs(), device or DeviceSpec(), profiled or {}, measured or {}
    on_weights = nodes_on_weights(model)
    for graph in reversed(list(model.graph.graphs())):
        for node in filter(is_task, graph.nodes):
            if node in profiled:
                source, micros = "profile", profiled[node]
            elif node.marks.cost_us is not None:
                source, micros = "cost_us", node.marks.cost_us
            elif node in measured:
                source, micros = "measured", measured[node]
            elif node.subgraphs:
                bodies = [fsum(costs.micros.get(inner, 0) for inner in body.nodes) for body in node.subgraphs.values()]
                source, micros = "roofline", device.launch_us + time_in_bodies(node, bodies)
            elif node in on_weights:  # a runtime computes it once, so running it beside others gains nothing
                source, micros = "from_weights", 0
            else:
                source, micros = "roofline", roofline(node, model, types, device)
            if micros > MAX_COST_US:
                raise LimitExceededError(f"node {node.name!r} costs more than {MAX_COST_US:g} us, by its {source}")
            costs.sources[node], costs.micros[node] = source, float(micros)
    return costs


def time_in_bodies(node: Node, bodies: list[float]) -> float:
    """Returns the time that a node spends in its subgraphs, given the time of each."""
    return max(bodies) if has_trait(node, Trait.BRANCH) else fsum(bodies)


@dataclass(frozen=True)
class Overlap:
    sync_us: float
    shares: Mapping[Node, float] = field(default_factory=dict)
    """The share of its device that a task fills. A task without one neither slows others nor is slowed."""
    runtime_order: Sequence[Node] = ()
    """For measured costs, the order in which ONNX Runtime takes the nodes of each stream, whatever a plan says."""


def find_overlap(
    job: Job, model: Model, types: Mapping[Value, TensorType], costs: Costs, measurement: Measurement | None
) -> Overlap:
    """Returns the shares from the profile, from the measurement or from an estimate, in that order.

    A node with a `cost_us` has a share only if the profile gives one, since its shapes may say nothing of its work.
    """
    spec = job.spec.streams or StreamsSpec()
    core_share, sync_us = _measure_streams(job, spec, measurement) if measurement else (0.0, spec.sync_us)
    shares = dict(costs.profiled_shares)
    for node, source in costs.sources.items():  # these list the tasks of a subgraph before its parent
        if node.marks.cost_us is not None or node in shares or source == "from_weights":
            continue
        if measurement and source != "profile":  # a branch that was not taken would run on the same CPU
            shares[node] = core_share
        elif node.subgraphs:
            shares[node] = _mean_share(node, costs, shares)
        else:
            shares[node] = device_share(node, model, types, spec.device)
    order = [anchor for kernel in measurement.kernels for anchor in kernel.anchors] if measurement else []
    return Overlap(sync_us, shares, order)


def _measure_streams(job: Job, spec: StreamsSpec, measurement: Measurement) -> tuple[float, float]:
    """Returns the share of this CPU that a node on one thread fills, and the microseconds of a wait."""
    cores = stream_cores()
    threads = cores if spec.strategy == "concurrency" else min(cores, spec.count)
    with suppress(RunError):  # a run that was stopped becomes a warning by itself
        slowdown = contention(measurement.runner, measurement.feed, min(threads, _MOST_THREADS_TRIED))
        return min(slowdown / threads, 1.0), max(spec.sync_us, wait_us(job.scratch))
    return 1 / threads, spec.sync_us


def _mean_share(parent: Node, costs: Costs, shares: Mapping[Node, float]) -> float:
    """Returns the mean share of the tasks in a node's subgraphs, weighted by their costs."""
    inner = [node for body in parent.subgraphs.values() for node in body.nodes if node in costs.micros]
    total = fsum(costs.micros[node] for node in inner)
    return fsum(costs.micros[node] * shares.get(node, 0.0) for node in inner) / total if total else 0.0
