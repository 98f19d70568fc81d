"""Times the stages of a pipeline in ONNX Runtime, and moves the cuts while that makes the slowest stage faster.

The times of nodes do not quite add up to that of a stage, because a cut can split a fusion or force a change of layout.
So each round scales the costs of a stage's nodes to the stage's measured time, and plans again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import fsum
from statistics import fmean

from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.ir import Model, Node
from graphmill.engine.plan.partition.boundaries import BoundaryTypes
from graphmill.engine.plan.partition.labelling import Kind
from graphmill.engine.plan.partition.onnx_export import standalone_model
from graphmill.engine.plan.partition.partition_plan import PartitionPlan, plan_stages
from graphmill.engine.plan.partition.parts import Part, list_parts
from graphmill.engine.plan.partition.pipeline_stages import transfer_times
from graphmill.engine.report.partition import MeasuredStages, PartitionReport
from graphmill.engine.runtime.inputs.feeds import feed_shapes
from graphmill.engine.runtime.runner import Values
from graphmill.engine.runtime.speed import time_in_turns
from graphmill.engine.spec.partition import PartitionSpec

_MOST_PLANS = 6
_SECONDS_FOR_A_PLAN = 1.0
_SLOW_MODEL_US = 5e6
"""The plans that are timed, times the time of one run, stay below this. The first plan is always timed."""
_LEAST_GAIN = 0.02
"""New cuts are timed only if they promise this much, since a smaller gain is lost in the noise."""


@dataclass(frozen=True)
class TimedPlan:
    plan: PartitionPlan
    parts: list[Part]
    micros: list[float]
    """The measured time of each part."""
    whole_us: float
    """The time of the uncut model in the same turns, which makes plans comparable on a machine whose speed drifts."""


class StageTimer:
    def __init__(self, testbed: Testbed, model: Model, types: BoundaryTypes, spec: PartitionSpec, feed: Values) -> None:
        self._testbed, self._model, self._types, self._spec, self._feed = testbed, model, types, spec, feed
        self._whole = testbed.open(model, "the result for partition.measure")
        self._timed: list[TimedPlan] = []

    def best_plan(self, first: PartitionPlan, *, may_move: bool) -> PartitionPlan:
        """Returns the best plan that was timed. Its costs are still those of `first`."""
        plan = first
        while all(plan.clusters != timed.plan.clusters for timed in self._timed):
            self._timed.append(last := self._time(plan))
            most = min(_MOST_PLANS, _SLOW_MODEL_US // last.whole_us) if may_move else 1
            if len(self._timed) >= most:
                break
            plan = plan_stages(self._spec, first.units, _scaled_costs(last))
            promised = [fsum(map(plan.node_costs.__getitem__, part.nodes)) for part in self._parts(plan)]
            if self._slowest(plan, promised) / last.whole_us > (1 - _LEAST_GAIN) * self._score(self._best()):
                break
        return replace(self._best().plan, costs=first.costs, node_costs=first.node_costs)

    def add_times(self, report: PartitionReport) -> None:
        """Writes the measured times of the best plan into its report."""
        best = self._best()
        for cluster, micros in zip(report.clusters, best.micros, strict=True):
            cluster.measured_us = micros
        assert report.stages is not None
        report.stages.measured = MeasuredStages(
            slowest_us=max(best.micros),
            even_share_us=fmean(best.micros),
            whole_us=best.whole_us,
            plans_timed=len(self._timed),
            input_shapes=feed_shapes(self._feed),
        )

    def _time(self, plan: PartitionPlan) -> TimedPlan:
        """Runs the parts in order to get their real inputs, and then times them in turns with the whole model."""
        parts, known, runs = self._parts(plan), dict(self._feed), []
        for number, part in enumerate(parts):
            model = standalone_model(self._model, part, number, self._types)
            runner = self._testbed.open(model, f"part {number} for partition.measure")
            feed = {value.name: known[value.name] for value in part.inputs if value.name in known}
            known |= runner.run(feed)
            runs.append((runner, feed))
        *seconds, whole = time_in_turns([*runs, (self._whole, self._feed)], _SECONDS_FOR_A_PLAN)
        return TimedPlan(plan, parts, [1e6 * time for time in seconds], 1e6 * whole)

    def _parts(self, plan: PartitionPlan) -> list[Part]:
        return list_parts(self._model, plan, Kind("stage0"))

    def _best(self) -> TimedPlan:
        return min(self._timed, key=self._score)

    def _score(self, timed: TimedPlan) -> float:
        return self._slowest(timed.plan, timed.micros) / timed.whole_us

    def _slowest(self, plan: PartitionPlan, micros: Sequence[float]) -> float:
        transfers = transfer_times(plan.units.problem, plan.unrefined.labels.kinds, plan.clusters, self._spec)
        return max(time + transfer for time, transfer in zip(micros, transfers, strict=True))


def _scaled_costs(timed: TimedPlan) -> dict[Node, float]:
    """Returns the costs of the nodes, scaled so that those of each part add up to its measured time."""
    costs, scaled = timed.plan.node_costs, {}
    for part, micros in zip(timed.parts, timed.micros, strict=True):
        total = fsum(costs[node] for node in part.nodes)
        scaled |= {node: micros * (costs[node] / total if total else 1 / len(part.nodes)) for node in part.nodes}
    return scaled
