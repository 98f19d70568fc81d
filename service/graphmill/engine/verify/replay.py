"""The order that a plan's own rows put a graph's nodes in. Nothing here comes from the planners."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

from graphmill.engine.errors import VerificationError
from graphmill.engine.ir import Graph, Node, is_task
from graphmill.engine.report.schedule import Assignment, Event, StreamsReport

_TARGETS_AT_ONCE = 4096

_Row = TypeVar("_Row", Assignment, Event)
Demand = tuple[tuple[int, ...], int]
"""Steps that must all have finished before another starts."""


class PlanFault(VerificationError):
    """A plan that is not safe to run."""


@dataclass(frozen=True)
class Replay:
    """One graph's tasks, by step. Every edge leads to a later step."""

    nodes: list[Node]
    steps: dict[Node, int]
    streams: list[int]
    followers: list[list[int]]
    """The next on the same stream, and those that wait for an event."""

    def first_unmet(self, demands: Sequence[Demand]) -> tuple[int, int] | None:
        """A demand that the plan does not guarantee: its index, and a step that may still be running."""
        batches: dict[int, list[int]] = {}
        for index, (sources, target) in enumerate(demands):
            if sources:
                batches.setdefault(target - target % _TARGETS_AT_ONCE, []).append(index)
        for base, indices in batches.items():
            groups = {id(demands[index][0]): demands[index][0] for index in indices}
            below = self._descendants(base, min(map(min, groups.values())))
            after_all = dict.fromkeys(groups, -1)
            for key, sources in groups.items():
                for source in sources:
                    after_all[key] &= below.get(source, 0)
            for index in indices:
                sources, target = demands[index]
                if not after_all[id(sources)] >> (target - base) & 1:
                    return index, next(step for step in sources if not below.get(step, 0) >> (target - base) & 1)
        return None

    def _descendants(self, base: int, earliest: int) -> dict[int, int]:
        """For each step from `earliest` on, a bit for each step of the batch at `base` that is sure to follow it."""
        stop = min(base + _TARGETS_AT_ONCE, len(self.nodes))
        below: dict[int, int] = {}
        for step in range(stop - 1, earliest - 1, -1):
            bits = 0
            for follower in self.followers[step]:
                if follower < base:
                    bits |= below[follower]
                elif follower < stop:
                    bits |= below[follower] | 1 << (follower - base)
            below[step] = bits
        return below


def graphs_by_path(root: Graph) -> dict[str, Graph]:
    found = [("", root)]
    for path, graph in found:
        prefix = f"{path}/" if path else ""
        found += [(f"{prefix}{node.name}/{key}", body) for node in graph.nodes for key, body in node.subgraphs.items()]
    return dict(found)


def replays(root: Graph, plan: StreamsReport | None) -> Iterator[tuple[str, Graph, Replay]]:
    """For each graph. With no plan, its tasks run on one stream in their stored order."""
    graphs = graphs_by_path(root)
    assignments = _by_graph(plan.assignments if plan else [], graphs)
    events = _by_graph(plan.events if plan else [], graphs)
    for path, graph in graphs.items():
        yield path, graph, _planned(graph, assignments[path], events[path]) if plan else _serial(graph)


def _by_graph(rows: list[_Row], paths: Iterable[str]) -> dict[str, list[_Row]]:
    found: dict[str, list[_Row]] = {path: [] for path in paths}
    for row in rows:
        if row.graph not in found:
            raise PlanFault(f"there is no subgraph {row.graph!r}")
        found[row.graph].append(row)
    return found


def _serial(graph: Graph) -> Replay:
    nodes = [node for node in graph.nodes if is_task(node)]
    followers = [[step] if step < len(nodes) else [] for step in range(1, len(nodes) + 1)]
    return Replay(nodes, {node: step for step, node in enumerate(nodes)}, [0] * len(nodes), followers)


def _planned(graph: Graph, assignments: list[Assignment], events: list[Event]) -> Replay:
    nodes = _covered(graph, assignments)
    steps = {node.name: step for step, node in enumerate(nodes)}
    followers: list[list[int]] = [[] for _ in nodes]
    queues: dict[int, list[Assignment]] = {}
    for row in sorted(assignments, key=lambda row: row.position):
        queues.setdefault(row.stream, []).append(row)
        if row.position != len(queues[row.stream]) - 1:
            raise PlanFault(f"positions on stream {row.stream} repeat or skip, at node {row.node!r}")
    for queue in queues.values():
        for row, next_row in pairwise(queue):
            followers[steps[row.node]].append(steps[next_row.node])
    for event in events:
        if event.record_after not in steps or event.wait_before not in steps:
            raise PlanFault(f"event {event.id} names a node that is on no stream")
        followers[steps[event.record_after]].append(steps[event.wait_before])
    _check_progress(nodes, followers)
    return Replay(nodes, {node: steps[node.name] for node in nodes}, [row.stream for row in assignments], followers)


def _covered(graph: Graph, assignments: list[Assignment]) -> list[Node]:
    unassigned = {node.name: node for node in graph.nodes if is_task(node)}
    nodes = []
    for row in assignments:
        if row.node not in unassigned:
            raise PlanFault(f"node {row.node!r} is assigned twice, or is no task of the graph")
        nodes.append(unassigned.pop(row.node))
    for name in unassigned:
        raise PlanFault(f"node {name!r} is on no stream")
    return nodes


def _check_progress(nodes: list[Node], followers: list[list[int]]) -> None:
    blockers = [0] * len(nodes)
    for steps in followers:
        for step in steps:
            blockers[step] += 1
    finished = [step for step, count in enumerate(blockers) if not count]
    for step in finished:
        for follower in followers[step]:
            blockers[follower] -= 1
            if not blockers[follower]:
                finished.append(follower)
    for step, count in enumerate(blockers):
        if count:
            raise PlanFault(f"deadlock: node {nodes[step].name!r} waits for ever")
    for step, steps in enumerate(followers):
        if min(steps, default=step) < step:
            raise PlanFault(
                f"node {nodes[min(steps)].name!r} is listed before {nodes[step].name!r}, which it waits for"
            )
