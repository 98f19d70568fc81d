"""Assigns each unit to a pipeline stage, either by balancing the stages or by the nodes' own marks."""

from collections.abc import Sequence

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Node
from graphmill.engine.plan.partition.balancing import Pipeline, balance
from graphmill.engine.plan.partition.labelling import cap_error
from graphmill.engine.plan.partition.problem import PartitionProblem, grouped, renumbered
from graphmill.engine.plan.partition.units import Units
from graphmill.engine.spec.partition import PartitionSpec


def transfer_times(
    problem: PartitionProblem, stages: Sequence[int], clusters: Sequence[int], spec: PartitionSpec
) -> list[float]:
    """Returns the microseconds that each part spends on transfers.

    A tensor is sent once, and is received once by each stage that reads it.
    """
    moved = [0] * (max(clusters) + 1)
    for size, endpoints in problem.flows:
        touched = {stages[unit]: clusters[unit] for unit in reversed(endpoints)}
        for number in touched.values() if len(touched) > 1 else ():
            moved[number] += size
    return [size * (1e6 / spec.link_bandwidth) for size in moved]


def assign_stages(units: Units, spec: PartitionSpec, costs: Sequence[float]) -> list[int]:
    """Returns the stage of each unit. `costs` holds the microseconds of each unit."""
    problem, cap = units.problem, spec.max_weight_bytes
    for unit in problem.weights:
        if cap is not None and problem.weight_of([unit]) > cap:
            raise cap_error(units, unit, cap, "a stage")
    if spec.count is None:
        return _within_cap(units, _marked_stages(units), cap)
    if spec.count > len(problem):
        tasks = len(units.frozen.nodes)
        why = next(iter(units.join_reasons.values()), None)
        pieces = f", in {len(problem)} group{'s' * (len(problem) != 1)} that cannot be cut, as {why}" if why else ""
        raise InvalidSpecError(
            f"partition: {spec.count} stage{' was' if spec.count == 1 else 's were'} asked for, but the graph has only "
            f"{tasks} computing node{'s' * (tasks != 1)}{pieces}"
        )
    stages = balance(problem, Pipeline(costs, spec.count, 1e6 / spec.link_bandwidth, cap))
    if stages is None:
        raise InvalidSpecError(
            f"partition: found no way to fit {sum(problem.weight_bytes):,} bytes of weights into {spec.count} stages "
            f"of {cap:,} (`max_weight_bytes`): raise the cap or the count"
        )
    return stages


def _marked_stages(units: Units) -> list[int]:
    """Returns the stages that the marks give.

    An unmarked unit joins the earliest stage that depends on it, or the last stage if no marked unit does.
    """
    nodes = [_marked_node(units, unit) for unit in range(len(units.problem))]
    marks = [node.marks.stage for node in nodes if node.marks.stage is not None]
    if not marks:
        raise InvalidSpecError('partition: "by": "stages" needs a `count`, since no node has a `stage` mark')
    stages = [max(marks)] * len(nodes)
    deciding: list[Node | None] = [None] * len(nodes)
    for unit in reversed(range(len(nodes))):
        for successor in units.problem.successors[unit]:
            if stages[successor] < stages[unit]:
                stages[unit], deciding[unit] = stages[successor], deciding[successor]
        if (own := nodes[unit].marks.stage) is not None:
            if (later := deciding[unit]) is not None and own > stages[unit]:
                raise InvalidSpecError(
                    f"partition: the stage decreases along a path: {nodes[unit].name!r} is in stage {own}, "
                    f"but {later.name!r}, which depends on it, is in stage {stages[unit]}"
                )
            stages[unit], deciding[unit] = own, nodes[unit]
    return stages


def _marked_node(units: Units, unit: int) -> Node:
    """Returns a node of the unit that has a stage mark, or its first node if none has one."""
    marked = {node.marks.stage: node for node in units.nodes(unit) if node.marks.stage is not None}
    if len(marked) > 1:
        raise units.conflict(unit, "their stages differ")
    return next(iter(marked.values()), units.nodes(unit)[0])


def _within_cap(units: Units, stages: list[int], cap: int | None) -> list[int]:
    """Returns `stages` unchanged, or raises if the weights of a stage exceed the cap."""
    for group in grouped(renumbered(stages)):
        if cap is not None and (weight := units.problem.weight_of(group)) > cap:
            raise InvalidSpecError(
                f"partition: the nodes of stage {stages[group[0]]} need {weight:,} bytes of weights, "
                f"but `max_weight_bytes` allows only {cap:,}"
            )
    return stages
