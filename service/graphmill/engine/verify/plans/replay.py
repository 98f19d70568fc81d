"""Rebuilds the order of a graph's tasks from the rows of a plan, without any code of the planners."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from graphlib import CycleError, TopologicalSorter
from operator import and_, attrgetter
from typing import TypeVar

from graphmill.engine.errors import VerificationError
from graphmill.engine.ir import Graph, Node
from graphmill.engine.ops.effects import is_task
from graphmill.engine.report.schedule import Assignment, Event, StreamsReport

_MOST_CLOCKS = 32
_TARGETS_AT_ONCE = 4096

_Row = TypeVar("_Row", Assignment, Event)
Precedence = tuple[tuple[int, ...], int]
"""Some steps, and a later step that may start only when all of them have finished."""


class PlanFault(VerificationError):
    """A plan that is not safe to run."""


@dataclass(frozen=True)
class Replay:
    """The tasks of one graph. A step is a task's position in launch order, and every edge leads to a later step."""

    nodes: list[Node]
    steps: dict[Node, int]
    streams: list[int]
    successors: list[list[int]]
    """For each step, the next step on its stream and the steps that wait for its event."""

    def first_unmet(self, precedences: Sequence[Precedence]) -> tuple[int, int] | None:
        """Returns the index of a precedence that the plan does not guarantee, and a step that may still be running.

        Returns None if the plan guarantees every precedence.
        """
        few_streams = len(set(self.streams)) <= _MOST_CLOCKS
        return next(self._unmet_by_clocks(precedences) if few_streams else self._unmet_by_bit_sets(precedences), None)

    def _unmet_by_clocks(self, precedences: Sequence[Precedence]) -> Iterator[tuple[int, int]]:
        """Checks with vector clocks, which hold the last step of each other stream that finishes before a task."""
        numbers = {stream: column for column, stream in enumerate(dict.fromkeys(self.streams))}
        columns, nothing = [numbers[stream] for stream in self.streams], [-1] * len(numbers)
        clocks = [nothing] * len(self.nodes)
        for step, successors in enumerate(self.successors):
            clock, column = clocks[step], columns[step]
            for successor in successors:
                known = clocks[successor]
                if known is nothing:
                    merged = clock if columns[successor] == column else clock.copy()
                else:
                    merged = [own if own > other else other for own, other in zip(known, clock, strict=False)]
                if columns[successor] != column and merged[column] < step:
                    merged[column] = step
                clocks[successor] = merged
        for index, (sources, target) in enumerate(precedences):
            clock, column = clocks[target], columns[target]
            for source in sources:
                if source >= target or (columns[source] != column and clock[columns[source]] < source):
                    yield index, source

    def _unmet_by_bit_sets(self, precedences: Sequence[Precedence]) -> Iterator[tuple[int, int]]:
        """Checks with bit sets, because clocks would be too large for very many streams.

        Precedences that neither a direct edge nor the order of one stream meets are checked in batches.
        """
        links = {(step, successor) for step, successors in enumerate(self.successors) for successor in successors}
        by_target: dict[int, list[int]] = {}
        for index, (sources, target) in enumerate(precedences):
            stream = self.streams[target]
            if not all((step, target) in links or (self.streams[step] == stream and step < target) for step in sources):
                by_target.setdefault(target, []).append(index)
        targets = sorted(by_target)
        for first in range(0, len(targets), _TARGETS_AT_ONCE):
            bits = {target: 1 << bit for bit, target in enumerate(targets[first : first + _TARGETS_AT_ONCE])}
            batch = [(index, *precedences[index]) for target in bits for index in by_target[target]]
            groups = {id(sources): sources for _, sources, _ in batch}  # one buffer may be overwritten by many
            below = self._descendants(bits, min(map(min, groups.values())))
            after_all = {key: reduce(and_, map(below.__getitem__, sources)) for key, sources in groups.items()}
            for index, sources, target in batch:
                if not after_all[id(sources)] & bits[target]:
                    yield index, next(step for step in sources if not below[step] & bits[target])

    def _descendants(self, bits: dict[int, int], earliest: int) -> list[int]:
        """Returns, for each step from `earliest` on, the bits of the targets that are sure to follow it."""
        below = [0] * len(self.nodes)
        for step in range(max(bits), earliest - 1, -1):
            found = 0
            for successor in self.successors[step]:
                if successor in bits:
                    found |= bits[successor]
                if more := below[successor]:
                    found = found | more if found else more
            below[step] = found
        return below


Replays = list[tuple[str, Graph, Replay]]
"""Each graph of a model with its path and its replay, outer graphs first."""


def graphs_by_path(root: Graph) -> dict[str, Graph]:
    found = [("", root)]
    for path, graph in found:
        prefix = f"{path}/" if path else ""
        found += [(f"{prefix}{node.name}/{key}", body) for node in graph.nodes for key, body in node.subgraphs.items()]
    return dict(found)


def replays(root: Graph, plan: StreamsReport | None) -> Replays:
    """Returns the replay of each graph. Without a plan, the tasks run on one stream in stored order."""
    graphs = graphs_by_path(root)
    assignments = _by_graph(plan.assignments if plan else [], graphs)
    events = _by_graph(plan.events if plan else [], graphs)
    return [
        (path, graph, _planned(graph, assignments[path], events[path]) if plan else _serial(graph))
        for path, graph in graphs.items()
    ]


def _by_graph(rows: list[_Row], paths: Iterable[str]) -> dict[str, list[_Row]]:
    found: dict[str, list[_Row]] = {path: [] for path in paths}
    for row in rows:
        if row.graph not in found:
            raise PlanFault(f"there is no subgraph {row.graph!r}")
        found[row.graph].append(row)
    return found


def _serial(graph: Graph) -> Replay:
    nodes = [node for node in graph.nodes if is_task(node)]
    successors = [[step] if step < len(nodes) else [] for step in range(1, len(nodes) + 1)]
    return Replay(nodes, {node: step for step, node in enumerate(nodes)}, [0] * len(nodes), successors)


def _planned(graph: Graph, assignments: list[Assignment], events: list[Event]) -> Replay:
    nodes = _covered(graph, assignments)
    steps = {node.name: step for step, node in enumerate(nodes)}
    successors: list[list[int]] = [[] for _ in nodes]
    queues: dict[int, list[int]] = {row.stream: [] for row in assignments}
    for row in sorted(assignments, key=attrgetter("position")):
        queue, step = queues[row.stream], steps[row.node]
        if row.position != len(queue):
            raise PlanFault(f"positions on stream {row.stream} repeat or skip, at node {row.node!r}")
        if queue:
            successors[queue[-1]].append(step)
        queue.append(step)
    for event in events:
        if event.record_after not in steps or event.wait_before not in steps:
            raise PlanFault(f"event {event.id} names a node that is on no stream")
        successors[steps[event.record_after]].append(steps[event.wait_before])
    if any(successor <= step for step, later in enumerate(successors) for successor in later):
        _check_progress(nodes, successors)
    return Replay(
        nodes, {node: step for step, node in enumerate(nodes)}, [row.stream for row in assignments], successors
    )


def _covered(graph: Graph, assignments: list[Assignment]) -> list[Node]:
    """Returns the node of each row. Raises unless the rows list every task exactly once."""
    unassigned = {node.name: node for node in graph.nodes if is_task(node)}
    nodes = []
    for row in assignments:
        if row.node not in unassigned:
            raise PlanFault(f"node {row.node!r} is assigned twice, or is not a task of the graph")
        nodes.append(unassigned.pop(row.node))
    for name in unassigned:
        raise PlanFault(f"node {name!r} is on no stream")
    return nodes


def _check_progress(nodes: list[Node], successors: list[list[int]]) -> None:
    """Raises if the plan deadlocks, or lists a task before one that it waits for."""
    try:
        TopologicalSorter(dict(enumerate(successors))).prepare()
    except CycleError as cycle:
        raise PlanFault(f"deadlock: node {nodes[min(cycle.args[1])].name!r} waits for ever") from None
    for step, steps in enumerate(successors):
        if min(steps, default=step) < step:
            raise PlanFault(
                f"node {nodes[min(steps)].name!r} is listed before {nodes[step].name!r}, which it waits for"
            )
