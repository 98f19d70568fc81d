"""Times the stages of a pipeline in ONNX Runtime, and moves the cuts while that makes the slowest stage faster.

The times of nodes do not quite add up to that of a stage, because a cut can split a fusion or force a change of layout.
So each round scales the costs of a stage's nodes to the stage's measured time, and plans again.
"""

from dataclasses import dataclass, replace
from math import fsum
from statistics import fmean

from graphmill.engine.ir import Model, Node
from graphmill.engine.job import Job
from graphmill.engine.plan.partition.boundaries import BoundaryTypes
from graphmill.engine.plan.partition.onnx_export import standalone_model
from graphmill.engine.plan.partition.partition_plan import PartitionPlan, list_parts, plan_stages
from graphmill.engine.plan.partition.pipeline_stages import transfer_times
from graphmill.engine.plan.partition.problem import grouped
from graphmill.engine.report.partition import MeasuredStages
from graphmill.engine.runtime.job_runtime import JobRuntime, job_runtime
from graphmill.engine.runtime.protocol import ONE_THREAD, Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.speed import time_in_turns
from graphmill.engine.spec.partition import PartitionSpec
from graphmill.engine.workload.feeds import feed_shapes

_MOST_PLANS = 6
_SECONDS_FOR_A_PLAN = 1.0
_SLOW_MODEL_US = 5e6
"""The plans that are timed, times the time of one run, stay below this. The first plan is always timed."""
_LEAST_GAIN = 0.02
"""New cuts are timed only if they promise this much, since a smaller gain is lost in the noise."""


@dataclass(frozen=True)
class _TimedPlan:
    plan: PartitionPlan
    micros: list[float]
    whole_us: float
    """The time of the uncut model in the same turns, which makes trials comparable on a machine whose speed drifts."""

    def slowest(self, spec: PartitionSpec) -> float:
        """Returns the time of the slowest stage with its transfers, as a share of the uncut model's time."""
        plan = self.plan
        transfers = transfer_times(plan.units.problem, plan.unrefined.labels.kinds, plan.clusters, spec)
        return max(time + transfer for time, transfer in zip(self.micros, transfers, strict=True)) / self.whole_us


def time_stages(
    job: Job, model: Model, types: BoundaryTypes, spec: PartitionSpec, first: PartitionPlan, feed: Values
) -> tuple[PartitionPlan, MeasuredStages]:
    """Returns the best of the plans that were timed, with the costs of `first`.

    Cuts that come from marks or from a profile are not moved.
    """
    runtime = job_runtime(job)
    whole = runtime.open(job.artifacts / "model.onnx", "the result for partition.measure", ONE_THREAD)

    def run_trial(plan: PartitionPlan) -> _TimedPlan:
        runs = _open_parts(runtime, model, types, plan, feed)
        *seconds, of_whole = time_in_turns([*runs, (whole, feed)], _SECONDS_FOR_A_PLAN)
        return _TimedPlan(plan, [1e6 * time for time in seconds], 1e6 * of_whole)

    trials = [best := run_trial(first)]
    may_move = spec.count is not None and job.files.profile is None
    while may_move and len(trials) < min(_MOST_PLANS, _SLOW_MODEL_US // best.whole_us):
        plan = plan_stages(spec, first.units, _scaled_costs(trials[-1]))
        expected = [fsum(plan.costs[unit] for unit in units) for units in grouped(plan.clusters)]
        is_promising = _TimedPlan(plan, expected, trials[-1].whole_us).slowest(spec) < (1 - _LEAST_GAIN) * best.slowest(
            spec
        )
        if not is_promising or any(plan.clusters == trial.plan.clusters for trial in trials):
            break
        trials.append(run_trial(plan))
        best = min(trials, key=lambda trial: trial.slowest(spec))
    summary = MeasuredStages(
        slowest_us=max(best.micros),
        even_share_us=fmean(best.micros),
        whole_us=best.whole_us,
        plans_timed=len(trials),
        input_shapes=feed_shapes(feed),
    )
    return replace(best.plan, costs=first.costs, node_costs=first.node_costs, measured_us=best.micros), summary


def _open_parts(
    runtime: JobRuntime, model: Model, types: BoundaryTypes, plan: PartitionPlan, feed: Values
) -> list[tuple[Runner, Values]]:
    """Returns a session for each part, with the inputs that the parts before it computed."""
    known, runs = dict(feed), []
    for number, part in enumerate(list_parts(model, plan, plan.kinds[0])):
        runner = runtime.open(
            standalone_model(model, part, number, types), f"part {number} for partition.measure", ONE_THREAD
        )
        inputs = {value.name: known[value.name] for value in part.inputs if value.name in known}
        known |= runner.run(inputs)
        runs.append((runner, inputs))
    return runs


def _scaled_costs(trial: _TimedPlan) -> dict[Node, float]:
    """Returns the costs of the nodes, scaled so that those of each part add up to its measured time."""
    plan, scaled = trial.plan, dict[Node, float]()
    for units, micros in zip(grouped(plan.clusters), trial.micros, strict=True):
        costs = {node: plan.node_costs[node] for unit in units for node in plan.units.nodes(unit)}
        total = fsum(costs.values())
        scaled |= {node: micros * (cost / total if total else 1 / len(costs)) for node, cost in costs.items()}
    return scaled
