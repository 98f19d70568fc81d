"""A stream plan for a whole model: the root graph, then each subgraph from its owner's stream."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from graphmill.engine.cost.pricing import Costs, time_in_bodies
from graphmill.engine.ir import Graph, Model, Node
from graphmill.engine.ops.effects import is_task
from graphmill.engine.plan.streams.events import needed_events
from graphmill.engine.plan.streams.forward_backward import passes_for
from graphmill.engine.plan.streams.schedule import Schedule, Timing, lower_bound, simulate
from graphmill.engine.plan.streams.strategies import Pools, plan_schedule, problem_of
from graphmill.engine.plan.streams.stream_table import Group, Loan, StreamTable
from graphmill.engine.plan.tasks import FrozenGraph, freeze
from graphmill.engine.spec.schedule import StreamsSpec


@dataclass(frozen=True)
class GraphPlan:
    frozen: FrozenGraph
    schedule: Schedule
    """With the model's stream ids."""
    events: list[tuple[int, int]]
    costs: list[float]
    """With subgraphs as they were planned."""
    timing: Timing
    lower_bound: float


@dataclass(frozen=True)
class StreamPlan:
    graphs: dict[Graph, GraphPlan]
    """Outer graphs first."""
    groups: list[Group]
    """The engine and label of each stream, by id."""


def plan_streams(
    model: Model, costs: Costs, spec: StreamsSpec, engines: Mapping[Node, str] | None = None
) -> StreamPlan:
    """`engines` are a partition's, and go before the nodes' own marks. Nothing in the model is changed."""
    planner = _Planner(model.graph, costs, spec, dict(_groups(model.graph, engines or {})))
    planner.plan(model.graph, {})
    graphs = {graph: planner.plans[graph] for graph in planner.frozen}
    return StreamPlan(graphs, planner.table.groups)


def apply_streams(plan: StreamPlan) -> None:
    """Mark each task with its stream, and clear the marks that other nodes came with."""
    for graph, part in plan.graphs.items():
        streams = dict(zip(part.frozen.nodes, part.schedule.streams, strict=True))
        for node in graph.nodes:
            node.marks = replace(node.marks, stream_id=streams.get(node))


def _groups(root: Graph, engines: Mapping[Node, str]) -> Iterator[tuple[Node, Group]]:
    """A node of a subgraph has its owner's engine and label, unless it has its own."""
    pending = [(root, Group())]
    while pending:
        graph, outer = pending.pop()
        for node in graph.nodes:
            marks = node.marks
            group = Group(engines.get(node) or marks.engine or outer.engine, marks.stream_label or outer.label)
            pending.extend((body, group) for body in node.subgraphs.values())
            if is_task(node):
                yield node, group


class _Planner:
    def __init__(self, root: Graph, costs: Costs, spec: StreamsSpec, groups: dict[Node, Group]) -> None:
        self.frozen = {graph: freeze(graph) for graph in root.graphs()}
        self.table = StreamTable(spec, set(groups.values()))
        self.plans: dict[Graph, GraphPlan] = {}
        self._costs, self._spec, self._groups = costs, spec, groups
        self._passes = passes_for(sum(1 + len(edges) for f in self.frozen.values() for edges in f.dag.predecessors))

    def plan(self, graph: Graph, loan: Loan, home: int | None = None) -> GraphPlan:
        """`home` is the stream of a subgraph's owner."""
        frozen, sync = self.frozen[graph], self._spec.sync_us
        groups = [self._groups[node] for node in frozen.nodes]
        numbers = {group: pool for pool, group in enumerate(dict.fromkeys(groups))}
        sizes = [self.table.size(group, loan) for group in numbers]
        home_pool = None if home is None else numbers.get(self.table.groups[home], -1)
        pools = Pools([numbers[group] for group in groups], sizes, home_pool)
        costs = [self._costs.micros[node] for node in frozen.nodes]
        local = plan_schedule(frozen.dag, costs, pools, self._spec, self._passes)
        schedule = replace(local, streams=self._stream_ids(local, groups, loan))
        costs, least = self._plan_bodies(frozen, schedule, costs)
        numbered = dict(zip(schedule.streams, local.streams, strict=True))
        timing = simulate(frozen.dag, costs, local, sync, None if home is None else numbered.get(home, -1))
        used = Counter(pool for _, pool in set(zip(local.streams, pools.of_task, strict=True)))
        allowed = replace(pools, sizes=[size and max(size, used[pool]) for pool, size in enumerate(sizes)])
        # Sums taken in another order can put the bound a rounding error above a plan that reaches it.
        bound = min(lower_bound(problem_of(frozen.dag, least, allowed, sync)), timing.makespan)
        self.plans[graph] = GraphPlan(frozen, schedule, needed_events(frozen.dag, local), costs, timing, bound)
        return self.plans[graph]

    def _stream_ids(self, local: Schedule, groups: list[Group], loan: Loan) -> list[int]:
        taken: Counter[Group] = Counter()
        ids, tasks = [], Counter(local.streams)
        for stream, group in sorted(dict(zip(local.streams, groups, strict=True)).items()):
            ids.append(self.table.take(group, taken[group], tasks[stream], loan))
            taken[group] += 1
        return [ids[stream] for stream in local.streams]

    def _plan_bodies(
        self, frozen: FrozenGraph, schedule: Schedule, serial: list[float]
    ) -> tuple[list[float], list[float]]:
        """Each task's cost with its subgraphs as planned, and at their best. The costliest get the spare streams."""
        planned, least = list(serial), list(serial)
        loans: dict[int, Loan] = {}
        owners = [task for task, node in enumerate(frozen.nodes) if node.subgraphs]
        for task in sorted(owners, key=serial.__getitem__, reverse=True):
            owner, stream = frozen.nodes[task], schedule.streams[task]
            loan = loans.setdefault(stream, {self._groups[owner]: [stream]})
            bodies = [self.plan(body, loan, stream) for body in owner.subgraphs.values()]
            if self._costs.sources[owner] == "roofline":
                launch = self._spec.device.launch_us
                planned[task] = launch + time_in_bodies(owner, [body.timing.makespan for body in bodies])
                least[task] = launch + time_in_bodies(owner, [body.lower_bound for body in bodies])
        return planned, least
