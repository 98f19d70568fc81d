"""Assigns each unit to an engine. Partitioning by shape does the same, with a static engine and a dynamic one."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.plan.partition.boundaries import BoundaryTypes
from graphmill.engine.plan.partition.problem import Labels
from graphmill.engine.plan.partition.units import Units
from graphmill.engine.spec.partition import PartitionSpec
from graphmill.engine.spec.target import EngineSpec
from graphmill.engine.targets import Cause, Obstacle, Target

_BY_SHAPE = [EngineSpec(name="static", static_shapes=True), EngineSpec(name="dynamic")]


class _Engine(Target):
    """A target that also respects the nodes' own `engine` marks."""

    def __init__(
        self, spec: EngineSpec, model: Model, types: Mapping[Value, TensorType], *, marks: bool, is_last: bool
    ) -> None:
        """With `marks`, a node's own `engine` mark overrides the conditions."""
        super().__init__(spec, model, lambda value: types.get(value, value.type))
        self._marks = marks
        self._hosts_any_body = is_last and spec.ops is None
        """Some engine must launch a node whose body is marked for several engines. The body keeps its marks."""

    def obstacles(self, node: Node) -> tuple[Obstacle, ...]:
        mark = node.marks.engine
        if not self._marks or mark is None:
            return super().obstacles(node)
        return () if mark == self.name else (Obstacle(Cause.PLACEMENT, f"it is marked for {mark}"),)

    def _inner_obstacles(self, inner: Node) -> tuple[Obstacle, ...]:
        if not self._marks or inner.marks.engine is None:
            return self.own_obstacles(inner)
        return () if self._hosts_any_body else self.obstacles(inner)


class Kind(NamedTuple):
    """What the nodes of one part have in common: an engine or a stage, and a stream label."""

    name: str
    stream_label: str | None = None


class Labeller:
    """Assigns each unit to the first engine that takes all of its nodes."""

    def __init__(self, model: Model, spec: PartitionSpec, units: Units, types: BoundaryTypes) -> None:
        self._units, self._marks, self._spec = units, spec.by == "engine", spec
        specs = spec.engines or _BY_SHAPE
        self._engines = [_Engine(e, model, types.known, marks=self._marks, is_last=e is specs[-1]) for e in specs]
        self._cap_of = {engine.name: engine.max_weight_bytes for engine in specs}
        self._numbers: dict[tuple[str, str | None], int] = {}
        self._caps: dict[int, int] = {}
        self.kinds: list[Kind] = []
        self._obstacles = [self._engines[0].obstacles(node) for node in units.frozen.nodes]
        """The reasons why the first engine does not take each task."""
        self.labels = Labels([self._label(unit) for unit in range(len(units.problem))], self._caps)
        for unit in units.problem.weights if self._caps else ():
            if not self._fits([unit], kind := self.labels.kinds[unit]):
                raise cap_error(units, unit, self._caps[kind], f"a part of {self.kinds[kind].name}")
        self.min_nodes = self.min_nodes_for(self.labels)

    def min_nodes_for(self, labels: Labels) -> int:
        """Returns the fewest nodes that a part should have. This is 1 if the whole graph is on one engine."""
        engines = {self.kinds[kind].name for kind in set(labels.kinds)}
        return 1 if len(engines) < 2 else self._spec.min_nodes or (1 if self._marks else 4)

    def fallback(self, units: Sequence[int]) -> int | None:
        """Returns the kind that these units of one cluster would have on the last engine, or None if it refuses."""
        last, nodes = self._engines[-1], [node for unit in units for node in self._units.nodes(unit)]
        if any(last.obstacles(node) for node in nodes):
            return None
        kind = self._kind(last.name, nodes[0])
        return kind if self._fits(units, kind) else None

    def reasons(self, labels: Labels) -> dict[str, str]:
        """Returns why each node is not on the first engine. `labels` may include changes made for `min_nodes`."""
        found, first, names = {}, self._engines[0].name, self._units.frozen.dag.names
        for unit, kind in enumerate(labels.kinds):
            if self.kinds[kind].name == first:
                continue
            for task in self._units.problem.members[unit]:
                if self._obstacles[task]:
                    found[names[task]] = self._obstacles[task][0].text
                elif self.kinds[self.labels.kinds[unit]].name == first:
                    found[names[task]] = f"its {first} part had fewer than {self.min_nodes} nodes (`min_nodes`)"
                else:
                    found[names[task]] = (
                        f"it must stay with nodes that are not {first}, as {self._units.join_reasons[unit]}"
                    )
        return found

    def units_lacking_one_op(self) -> dict[str, list[int]]:
        """Returns, for each op that the first engine lacks, the units that it would take if it had that op."""
        found: dict[str, list[int]] = {}
        for unit, tasks in enumerate(self._units.problem.members):
            ops = [obstacle.op for task in tasks for obstacle in self._obstacles[task]]
            for op in filter(None, ops):
                found.setdefault(op, [])
            if ops and ops[0] and ops.count(ops[0]) == len(ops):
                found[ops[0]].append(unit)
        return found

    def with_first_engine(self, units: Sequence[int]) -> Labels:
        """Returns the labels that would result if the first engine also took these units."""
        kinds, first = list(self.labels.kinds), self._engines[0].name
        nodes, members = self._units.frozen.nodes, self._units.problem.members
        for unit in units:
            if self._fits([unit], kind := self._kind(first, nodes[members[unit][0]])):
                kinds[unit] = kind
        return Labels(kinds, self._caps)

    def _label(self, unit: int) -> int:
        tasks = self._units.problem.members[unit]
        node = self._units.frozen.nodes[tasks[0]]
        if len(tasks) == 1 and not self._obstacles[tasks[0]]:
            return self._kind(self._engines[0].name, node)
        nodes = self._units.nodes(unit)
        if self._marks and any(other.marks.stream_label != node.marks.stream_label for other in nodes):
            raise self._units.conflict(unit, "their stream labels differ")
        if self._marks and (own := node.marks.engine) is not None and all(n.marks.engine == own for n in nodes):
            return self._kind(own, node)
        for engine in self._engines[len(tasks) == 1 :]:
            if not any(map(engine.obstacles, nodes)):
                return self._kind(engine.name, node)
        raise self._no_engine_error(unit, nodes)

    def _kind(self, engine: str, node: Node) -> int:
        key = engine, node.marks.stream_label if self._marks else None
        number = self._numbers.get(key)
        if number is None:
            number = self._numbers[key] = len(self.kinds)
            self.kinds.append(Kind(*key))
            own = self._cap_of.get(engine)
            if (cap := self._spec.max_weight_bytes if own is None else own) is not None:
                self._caps[number] = cap
        return number

    def _fits(self, units: Sequence[int], kind: int) -> bool:
        return kind not in self._caps or self._units.problem.weight_of(units) <= self._caps[kind]

    def _no_engine_error(self, unit: int, nodes: list[Node]) -> InvalidSpecError:
        def refusals(node: Node) -> list[Obstacle]:
            return [obstacle for engine in self._engines for obstacle in engine.obstacles(node)[:1]]

        for node in nodes:
            if len(refused := refusals(node)) == len(self._engines):
                return InvalidSpecError(
                    f"partition: no engine takes node {node.name!r} ({node.op}): "
                    f"{'; '.join(obstacle.text for obstacle in refused)}. "
                    'A last engine with only a name, such as {"name": "cpu"}, takes everything'
                )
        return self._units.conflict(unit, "no engine takes them all")


def cap_error(units: Units, unit: int, cap: int, holder: str) -> InvalidSpecError:
    """Returns the error for a unit whose weights alone exceed the cap."""
    first, *others = units.nodes(unit)
    together = f", with the {len(others)} that cannot be separated from it," if others else ""
    return InvalidSpecError(
        f"partition: node {first.name!r} ({first.op}){together} needs {units.problem.weight_of([unit]):,} bytes of "
        f"weights, but `max_weight_bytes` allows {holder} only {cap:,}"
    )
