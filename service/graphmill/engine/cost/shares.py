"""Says how tasks behave when they run at once: what share of the device each fills, and what a wait costs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import fsum

from graphmill.engine.cost.measuring import Measurement
from graphmill.engine.cost.pricing import Costs
from graphmill.engine.cost.roofline import device_share
from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.job import Job
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.streams import contention, stream_cores, wait_us
from graphmill.engine.spec.schedule import StreamsSpec

_MOST_THREADS_TRIED = 8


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
