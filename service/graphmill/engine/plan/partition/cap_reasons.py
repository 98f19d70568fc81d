"""Finds the cuts that `max_weight_bytes` forced, by comparing a plan with what would be possible without the cap."""

from graphmill.engine.plan.partition.balancing import Pipeline, balance
from graphmill.engine.plan.partition.clustering import fewest_clusters
from graphmill.engine.plan.partition.partition_plan import PartitionPlan
from graphmill.engine.plan.partition.pipeline_stages import microseconds_per_byte
from graphmill.engine.plan.partition.problem import Labels, grouped
from graphmill.engine.report.partition import PartitionReport
from graphmill.engine.spec.partition import PartitionSpec


def explain_caps(report: PartitionReport, plan: PartitionPlan, spec: PartitionSpec) -> None:
    """Writes into the report which cuts a cap forced."""
    if plan.unrefined.labels.caps:
        _explain_extra_parts(report, plan)
    elif spec.count is not None and spec.max_weight_bytes is not None:
        _explain_moved_cuts(report, plan, spec, spec.max_weight_bytes)


def _explain_extra_parts(report: PartitionReport, plan: PartitionPlan) -> None:
    """Marks each part that only its weights keep from joining the previous part of its kind."""
    problem, labels, groups = plan.units.problem, plan.unrefined.labels, grouped(plan.clusters)
    needs: list[set[int]] = [set() for _ in groups]
    for edge in report.edges:
        needs[edge.target].add(edge.source)
    previous: dict[int, int] = {}
    for number, units in enumerate(groups):
        kind = labels.kinds[units[0]]
        earlier, previous[kind] = previous.get(kind), number
        if earlier is None or kind not in labels.caps or _has_part_between(needs, earlier, number):
            continue
        if (weight := problem.weight_of([*groups[earlier], *units])) > labels.caps[kind]:
            report.clusters[number].forced_by_cap = (
                f"together with part {earlier} it would hold {weight:,} bytes of weights, "
                f"and `max_weight_bytes` allows {labels.caps[kind]:,}"
            )
    if (uncapped := fewest_clusters(problem, Labels(labels.kinds)).count) < len(groups):
        report.lower_bound_reason += (
            f"; `max_weight_bytes` raises the number of parts from {uncapped:,} to {len(groups):,}"
        )


def _has_part_between(needs: list[set[int]], first: int, last: int) -> bool:
    """Returns whether a path from one part to a later one leads through a third part."""
    reached = {first}
    for number in range(first + 1, last):
        if not reached.isdisjoint(needs[number]):
            reached.add(number)
    return not needs[last].isdisjoint(reached - {first})


def _explain_moved_cuts(report: PartitionReport, plan: PartitionPlan, spec: PartitionSpec, cap: int) -> None:
    """If the best stages without a cap are too heavy, marks each stage that starts elsewhere than they do."""
    problem, stages = plan.units.problem, plan.unrefined.labels.kinds
    free = balance(problem, Pipeline(plan.costs, len(plan.kinds), microseconds_per_byte(spec))) or stages
    if (heaviest := max(map(problem.weight_of, grouped(free)))) <= cap:
        return
    moved = {cut for pair in set(zip(stages, free, strict=True)) for cut in range(min(pair) + 1, max(pair) + 1)}
    for cluster, units in zip(report.clusters, grouped(plan.clusters), strict=True):
        if (stage := stages[units[0]]) in moved:
            moved.remove(stage)
            cluster.forced_by_cap = (
                f"the cuts that balance the times would put {heaviest:,} bytes of weights into one stage, "
                f"and `max_weight_bytes` allows {cap:,}"
            )
