"""Builds the report of a partition: the parts, what crosses between them, and why the cuts are needed."""

from collections import Counter, defaultdict
from collections.abc import Sequence, Set
from math import fsum

from graphmill.engine.ir import Value
from graphmill.engine.ir.naming import tensor_name
from graphmill.engine.plan.partition import bounds
from graphmill.engine.plan.partition.balancing import Pipeline, balance
from graphmill.engine.plan.partition.clustering import SEARCH_STEPS, fewest_clusters, without_small_clusters
from graphmill.engine.plan.partition.labelling import Labeller
from graphmill.engine.plan.partition.partition_plan import Part, PartitionPlan, task_clusters
from graphmill.engine.plan.partition.pipeline_stages import transfer_times
from graphmill.engine.plan.partition.problem import Labels, grouped
from graphmill.engine.report.partition import (
    Bottleneck,
    Cluster,
    ClusterEdge,
    OpSaving,
    PartitionReport,
    PathStep,
    StageBalance,
)
from graphmill.engine.spec.partition import PartitionSpec

_RANKING_STEPS = 1_000_000
_FEWEST_OPS_TRIED = 3
_STEPS_FOR_ONE_SEARCH = 2
_UNEVEN = 1.05
"""A stage is uneven if its nodes take this many times an even share."""


def explain(plan: PartitionPlan, parts: Sequence[Part], spec: PartitionSpec, unsized: Set[Value]) -> PartitionReport:
    """Returns the report of a plan. `unsized` holds the values whose size is a guess."""
    found, problem = plan.unrefined, plan.units.problem
    edges = _edges(plan)
    paths = _paths(plan)
    report = PartitionReport(
        by=spec.by,
        clusters=[_cluster(number, part, plan) for number, part in enumerate(parts)],
        lower_bound=found.lower_bound or len(parts),
        lower_bound_reason=found.why,
        forcing_path=paths[0] if paths else [],
        rival_path=paths[1] if len(paths) > 1 else [],
        edges=edges,
        crossing_bytes=sum(edge.bytes for edge in edges),
        crossing_bytes_unrefined=problem.crossing_bytes(found.clusters),
        unsized_tensors=len(
            {v for part in parts for v in part.inputs} & {v for p in parts for v in p.outputs} & unsized
        ),
    )
    if plan.labeller is None:
        report.stages = _simulate_stages(report, plan, parts, spec)
    else:
        report.reasons = plan.labeller.reasons(found.labels)
        report.unsupported_ops = _savings(plan, plan.labeller, [step for path in paths for step in path])
    for cluster, micros in zip(report.clusters, plan.measured_us, strict=False):
        cluster.measured_us = micros
    if found.labels.caps:
        _explain_extra_parts(report, plan)
    elif spec.count is not None and spec.max_weight_bytes is not None:
        _explain_moved_cuts(report, plan, spec, spec.max_weight_bytes)
    if report.stages and spec.count:
        report.stages.bottleneck = _bottleneck(report, plan, parts)
    return report


def _cluster(number: int, part: Part, plan: PartitionPlan) -> Cluster:
    return Cluster(
        id=number,
        kind=part.kind.name,
        nodes=[node.name for node in part.nodes],
        inputs=list(map(tensor_name, part.inputs)),
        outputs=list(map(tensor_name, part.outputs)),
        stream_label=part.kind.stream_label,
        weight_bytes=plan.units.problem.weight_of(part.units),
    )


def _edges(plan: PartitionPlan) -> list[ClusterEdge]:
    dag, clusters = plan.units.frozen.dag, task_clusters(plan)
    pairs = {
        (clusters[predecessor], cluster)
        for cluster, tasks in zip(clusters, dag.predecessors, strict=True)
        for predecessor in tasks
    }
    edges = {
        (source, target): ClusterEdge(source=source, target=target, tensors=[], bytes=0)
        for source, target in sorted(pairs)
        if source != target
    }
    for tensor in dag.tensors:
        if tensor.producer is not None:
            source = clusters[tensor.producer]
            for target in {clusters[reader] for reader in tensor.readers} - {source}:
                edge = edges[source, target]
                edge.tensors.append(tensor.name)
                if tensor.bytes:
                    edge.bytes += tensor.bytes
    return list(edges.values())


def _paths(plan: PartitionPlan) -> list[list[PathStep]]:
    """Returns the forcing path, and a second one that starts with another kind if the lower bound needs it."""
    found, units = plan.unrefined, plan.units
    longest, kinds, nodes = max(found.tails, default=0), found.labels.kinds, units.frozen.nodes
    starts: dict[int, int] = {}
    for unit, tail in enumerate(found.tails):
        if tail == longest:
            starts.setdefault(kinds[unit], unit)
    members = units.problem.members
    return [
        [
            PathStep(
                kind=plan.kinds[kinds[first]].name,
                first=nodes[members[first][0]].name,
                last=nodes[members[last][-1]].name,
                op=nodes[members[first][0]].op,
                cluster=plan.clusters[first],
            )
            for first, last in bounds.forcing_path(units.problem, kinds, found.tails, start)
        ]
        for start in list(starts.values())[:2]
    ]


def _savings(plan: PartitionPlan, labeller: Labeller, steps: Sequence[PathStep]) -> list[OpSaving]:
    """Returns how many parts the first engine would save with each op that it lacks, by planning again for each.

    On a large graph, only the ops that occur most often on the forcing paths are tried.
    """
    problem, lacking = plan.units.problem, labeller.units_lacking_one_op()
    met = Counter(step.op for step in steps)
    ops = sorted(lacking, key=lambda op: (-met[op.rpartition(".")[2]], -len(lacking[op]), op))
    tried = [op for op in ops if lacking[op]][: max(_RANKING_STEPS // (problem.size or 1), _FEWEST_OPS_TRIED)]
    now = max(plan.clusters, default=-1) + 1
    steps_each = SEARCH_STEPS // max(len(tried), 1)
    if steps_each < _STEPS_FOR_ONE_SEARCH * problem.size and tried:  # no budget to search, so recount the baseline too
        steps_each = 0
        now = _count_parts(plan, labeller, labeller.labels, 0)
    saved: dict[str, int] = {op: 0 for op in ops if not lacking[op]}
    for op in tried:
        saved[op] = now - _count_parts(plan, labeller, labeller.with_first_engine(lacking[op]), steps_each)
    savings = [
        OpSaving(op=op, nodes=sum(len(problem.members[unit]) for unit in lacking[op]), parts_saved=saved.get(op))
        for op in ops
    ]
    return sorted(savings, key=lambda saving: (saving.parts_saved is None, -(saving.parts_saved or 0), -saving.nodes))


def _count_parts(plan: PartitionPlan, labeller: Labeller, labels: Labels, steps: int) -> int:
    """Returns the number of parts that these labels would give."""
    problem = plan.units.problem
    if len(set(labels.kinds)) > 2 or labels.caps or problem.apart or labeller.min_nodes > 1:
        return without_small_clusters(problem, labels, labeller.min_nodes_for(labels), labeller.fallback, steps).count
    tails = bounds.tails(problem, labels.kinds)
    longest = max(tails)
    return longest + len({kind for kind, tail in zip(labels.kinds, tails, strict=True) if tail == longest}) - 1


def _bottleneck(report: PartitionReport, plan: PartitionPlan, parts: Sequence[Part]) -> Bottleneck | None:
    """Returns the slowest node of the slowest stage, if the stages are uneven and that node is large enough to be why.

    It must take half of an even share, or a whole one if a cap on weights moved the cuts.
    """
    times = [cluster.measured_us or cluster.compute_us or 0.0 for cluster in report.clusters]
    slowest = times.index(max(times))
    node = max(parts[slowest].nodes, key=plan.node_costs.__getitem__)
    if times[slowest] <= _UNEVEN * fsum(times) / len(plan.kinds) or not plan.node_costs[node]:
        return None
    share = plan.node_costs[node] / fsum(plan.costs)
    even_shares = 1 if any(cluster.forced_by_cap for cluster in report.clusters) else 0.5
    if share * len(plan.kinds) < even_shares:
        return None
    return Bottleneck(node=node.name, op=node.op, cluster=slowest, share=share)


def _simulate_stages(
    report: PartitionReport, plan: PartitionPlan, parts: Sequence[Part], spec: PartitionSpec
) -> StageBalance:
    """Writes each stage's simulated times into the report, and returns their balance."""
    transfers = transfer_times(plan.units.problem, plan.unrefined.labels.kinds, plan.clusters, spec)
    totals: dict[str, float] = defaultdict(float)
    for cluster, part, transfer in zip(report.clusters, parts, transfers, strict=True):
        cluster.compute_us, cluster.transfer_us = fsum(plan.costs[unit] for unit in part.units), transfer
        totals[cluster.kind] += cluster.compute_us + cluster.transfer_us
    return StageBalance(
        slowest_us=max(totals.values()), lower_bound_us=max(fsum(plan.costs) / len(totals), *plan.costs)
    )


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
    free = balance(problem, Pipeline(plan.costs, len(plan.kinds), 1e6 / spec.link_bandwidth)) or stages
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
