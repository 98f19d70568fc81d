"""Plans the streams of a whole model: first the main graph, and then each subgraph."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from graphmill.engine.cost.task_costs import Costs, Overlap, time_in_bodies
from graphmill.engine.dag.orders import post_order
from graphmill.engine.ir import Graph, Model, Node
from graphmill.engine.ops.effects import is_task
from graphmill.engine.plan.streams.forward_backward import passes_for
from graphmill.engine.plan.streams.happens_before import needed_events
from graphmill.engine.plan.streams.schedule import Schedule, Timing, lower_bound
from graphmill.engine.plan.streams.sharing import Sharing, simulate_sharing
from graphmill.engine.plan.streams.strategies import Pools, ScheduleConstraints, plan_schedule, problem_of
from graphmill.engine.plan.tasks import FrozenGraph, freeze
from graphmill.engine.spec.schedule import StreamsSpec


class StreamGroup(NamedTuple):
    """The engine and the label that tasks must have in common to share a stream."""

    engine: str | None = None
    label: str | None = None


BodyStreams = dict[StreamGroup, list[int]]
"""The streams that the subgraphs of one stream's nodes use. Those nodes never overlap, so they can share them."""


class StreamTable:
    """Hands out stream ids to the graphs of a model.

    A subgraph gets the stream of its parent node and streams that no other graph uses, so it never waits behind tasks
    of an outer graph. There are two exceptions: a label has one stream for the whole model, and an engine may have no
    spare stream. A stream that would exceed `max_tasks` is replaced with a new one.
    """

    def __init__(self, spec: StreamsSpec, groups: set[StreamGroup]) -> None:
        self.groups: list[StreamGroup] = []
        """The group of each stream, by id."""
        self._spec = spec
        self._labels = Counter(group.engine for group in groups if group.label is not None)
        self._ids: dict[StreamGroup, list[int]] = {}
        self._tasks: Counter[int] = Counter()

    def size(self, group: StreamGroup, body_streams: BodyStreams) -> int | None:
        """Returns how many streams a graph can have for a group, or None if there is no limit."""
        if group.label is not None or self._spec.strategy == "single":
            return 1
        if self._spec.strategy == "concurrency":
            return None
        return max(1, len(body_streams.get(group, ())) + self._spare(group))

    def take(self, group: StreamGroup, index: int, tasks: int, body_streams: BodyStreams) -> int:
        """Returns the id of a graph's stream number `index` within a group, and counts `tasks` more tasks on it."""
        borrowed, known = body_streams.setdefault(group, []), self._ids.setdefault(group, [])
        if index == len(borrowed):
            borrowed.append(known[0] if index == 0 and known and not self._spare(group) else self._open(group))
        if self._spec.max_tasks is not None and self._tasks[borrowed[index]] + tasks > self._spec.max_tasks:
            borrowed[index] = self._open(group)
        self._tasks[borrowed[index]] += tasks
        return borrowed[index]

    def _open(self, group: StreamGroup) -> int:
        self._ids[group].append(len(self.groups))
        self.groups.append(group)
        return len(self.groups) - 1

    def _spare(self, group: StreamGroup) -> int:
        used = len(self._ids.get(group, ()))
        if group.label is not None or self._spec.strategy == "single":
            return max(0, 1 - used)
        if self._spec.strategy == "concurrency":
            return 1
        return max(0, max(1, self._spec.count - self._labels[group.engine]) - used)


@dataclass(frozen=True)
class GraphPlan:
    """The stream plan of one graph."""

    frozen: FrozenGraph
    schedule: Schedule
    """The schedule, whose stream ids are those of the whole model."""
    events: list[tuple[int, int]]
    costs: list[float]
    """The cost of each task. A task with subgraphs includes their planned time."""
    timing: Timing
    lower_bound: float
    sharing: Sharing | None
    """None if the tasks cannot slow each other."""

    @property
    def durations(self) -> list[float]:
        """The time of each task, which is longer than its cost if other tasks slow it."""
        spans = zip(self.timing.starts, self.timing.ends, strict=True)
        return [end - start for start, end in spans] if self.sharing else self.costs


@dataclass(frozen=True)
class StreamPlan:
    graphs: dict[Graph, GraphPlan]
    """The plan of each graph, with outer graphs before their subgraphs."""
    groups: list[StreamGroup]
    """The engine and label of each stream, by id."""


def plan_streams(
    model: Model, costs: Costs, overlap: Overlap, spec: StreamsSpec, engines: Mapping[Node, str] | None = None
) -> StreamPlan:
    """Returns a stream plan, without changing the model.

    `engines` come from a partition, and take priority over the nodes' own marks.
    """
    planner = _ModelScheduler(model.graph, costs, overlap, spec, dict(_groups(model.graph, engines or {})))
    planner.plan(model.graph, {})
    graphs = {graph: planner.plans[graph] for graph in planner.frozen}
    return StreamPlan(graphs, planner.table.groups)


def apply_streams(plan: StreamPlan) -> None:
    """Marks each task with its stream, and clears the stream marks of all other nodes."""
    for graph, graph_plan in plan.graphs.items():
        streams = dict(zip(graph_plan.frozen.nodes, graph_plan.schedule.streams, strict=True))
        for node in graph.nodes:
            node.marks = replace(node.marks, stream_id=streams.get(node))


def _groups(root: Graph, engines: Mapping[Node, str]) -> Iterator[tuple[Node, StreamGroup]]:
    """Yields each task with its group. A node without its own engine or label inherits that of its parent node."""
    pending = [(root, StreamGroup())]
    while pending:
        graph, outer = pending.pop()
        for node in graph.nodes:
            engine, label = engines.get(node) or node.marks.engine, node.marks.stream_label
            group = StreamGroup(engine or outer.engine, label or outer.label) if engine or label else outer
            if node.subgraphs:
                pending.extend((body, group) for body in node.subgraphs.values())
            if is_task(node):
                yield node, group


class _ModelScheduler:
    def __init__(
        self, root: Graph, costs: Costs, overlap: Overlap, spec: StreamsSpec, groups: dict[Node, StreamGroup]
    ) -> None:
        self.frozen = {graph: freeze(graph) for graph in root.graphs()}
        self.table = StreamTable(spec, set(groups.values()))
        self.plans: dict[Graph, GraphPlan] = {}
        self._costs, self._overlap, self._spec, self._groups = costs, overlap, spec, groups
        self._passes = passes_for(sum(1 + len(edges) for f in self.frozen.values() for edges in f.dag.predecessors))

    def plan(self, graph: Graph, body_streams: BodyStreams, parent_stream: int | None = None) -> GraphPlan:
        """Plans one graph and its subgraphs. For a subgraph, `parent_stream` is the stream of its parent node."""
        frozen, sync = self.frozen[graph], self._spec.sync_us
        groups = [self._groups[node] for node in frozen.nodes]
        numbers = {group: pool for pool, group in enumerate(dict.fromkeys(groups))}
        sizes = [self.table.size(group, body_streams) for group in numbers]
        parent_pool = None if parent_stream is None else numbers.get(self.table.groups[parent_stream], -1)
        pools = Pools([numbers[group] for group in groups], sizes, parent_pool)
        costs = [self._costs.micros[node] for node in frozen.nodes]
        sharing = self._sharing(frozen, groups)
        conditions = ScheduleConstraints(sharing, self._runtime_order(frozen) if parent_stream is None else None)
        local = plan_schedule(frozen.dag, costs, pools, self._spec, self._passes, conditions)
        schedule = replace(local, streams=self._stream_ids(local, groups, body_streams))
        costs, least = self._plan_bodies(frozen, schedule, costs)
        numbered = dict(zip(schedule.streams, local.streams, strict=True))
        local_parent = None if parent_stream is None else numbered.get(parent_stream, -1)
        timing = simulate_sharing(frozen.dag, costs, local, sync, local_parent, sharing)
        used = Counter(pool for _, pool in set(zip(local.streams, pools.of_task, strict=True)))
        allowed = replace(pools, sizes=[size and max(size, used[pool]) for pool, size in enumerate(sizes)])
        bound = max(
            lower_bound(problem_of(frozen.dag, least, allowed, sync)), sharing.lower_bound(least) if sharing else 0
        )
        # Sums taken in another order can put the bound a rounding error above a plan that reaches it.
        bound = min(bound, timing.makespan)
        self.plans[graph] = GraphPlan(frozen, schedule, needed_events(frozen.dag, local), costs, timing, bound, sharing)
        return self.plans[graph]

    def _sharing(self, frozen: FrozenGraph, groups: list[StreamGroup]) -> Sharing | None:
        """Returns the shares of a graph's tasks, or None if all of them together would fit on one device."""
        known = self._overlap.shares
        shares = [known.get(node, 0.0) for node in frozen.nodes] if known else []
        return Sharing(shares, [group.engine for group in groups]) if sum(shares) > 1 else None

    def _runtime_order(self, frozen: FrozenGraph) -> list[int] | None:
        """Returns the runtime's order of the tasks, if it is known. A task without a kernel goes before its reader."""
        if not self._overlap.runtime_order:
            return None
        tasks = {node: task for task, node in enumerate(frozen.nodes)}
        in_order = [*map(tasks.__getitem__, self._overlap.runtime_order), *tasks.values()]
        return post_order(frozen.dag.predecessors.__getitem__, in_order)

    def _stream_ids(self, local: Schedule, groups: list[StreamGroup], body_streams: BodyStreams) -> list[int]:
        taken: Counter[StreamGroup] = Counter()
        ids, tasks = [], Counter(local.streams)
        for stream, group in sorted(dict(zip(local.streams, groups, strict=True)).items()):
            ids.append(self.table.take(group, taken[group], tasks[stream], body_streams))
            taken[group] += 1
        return [ids[stream] for stream in local.streams]

    def _plan_bodies(
        self, frozen: FrozenGraph, schedule: Schedule, serial: list[float]
    ) -> tuple[list[float], list[float]]:
        """Plans the subgraphs, and returns the cost of each task as planned and at its lower bound.

        The most costly tasks go first, so that they get the spare streams.
        """
        planned, least = list(serial), list(serial)
        shared: dict[int, BodyStreams] = {}
        parents = [task for task, node in enumerate(frozen.nodes) if node.subgraphs]
        for task in sorted(parents, key=serial.__getitem__, reverse=True):
            parent, stream = frozen.nodes[task], schedule.streams[task]
            body_streams = shared.setdefault(stream, {self._groups[parent]: [stream]})
            bodies = [self.plan(body, body_streams, stream) for body in parent.subgraphs.values()]
            if self._costs.sources[parent] == "roofline":
                launch = self._spec.device.launch_us
                planned[task] = launch + time_in_bodies(parent, [body.timing.makespan for body in bodies])
                least[task] = launch + time_in_bodies(parent, [body.lower_bound for body in bodies])
        return planned, least
