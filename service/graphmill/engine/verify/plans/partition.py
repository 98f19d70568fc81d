"""Checks a partition's report against the graph, without any code of the planner.

Each task must be in one part, the parts must be in running order, and each part must be allowed to hold its nodes.
"""

from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from math import ceil, floor

from graphmill.engine.errors import VerificationError
from graphmill.engine.ir import ONNX, Model, Node, TensorType, Value
from graphmill.engine.ir.model import body_records, called_functions
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.ops.effects import is_task
from graphmill.engine.report.partition import Cluster, PartitionReport
from graphmill.engine.spec.partition import PartitionSpec
from graphmill.engine.spec.target import EngineSpec
from graphmill.engine.targets import Target

Types = Mapping[Value, TensorType]


def check_partition(model: Model, spec: PartitionSpec, report: PartitionReport, types: Types) -> None:
    """Raises an error for the first fault. The graph must be stored in topological order."""
    for fault in _faults(model, spec, report, types):
        raise VerificationError(f"the partition failed its check: {fault}")


def _faults(model: Model, spec: PartitionSpec, report: PartitionReport, types: Types) -> Iterator[str]:
    places: dict[Node, int] = {}
    for place, cluster in enumerate(report.clusters):
        for name in cluster.nodes:
            node = model.graph.node(name)
            if node is None or not is_task(node) or node in places:
                yield f"part {place} lists {name!r}, which is listed twice or is not a computing node"
            else:
                places[node] = place
    yield from (f"no part holds {node.name!r}" for node in model.graph.nodes if is_task(node) and node not in places)
    yield from _order_faults(model, places)
    members: list[list[Node]] = [[] for _ in report.clusters]
    for node, place in places.items():
        members[place].append(node)
    conditions = _PartConditions(model, spec, types)
    for cluster, nodes in zip(report.clusters, members, strict=True):
        yield from (f"part {cluster.id} ({cluster.kind}) {fault}" for fault in conditions.faults(cluster, nodes))
    if spec.count is not None and len({cluster.kind for cluster in report.clusters}) != spec.count:
        yield f"there are not {spec.count} stages"
    if len(report.clusters) < report.lower_bound:
        yield f"{len(report.clusters)} parts are fewer than the lower bound of {report.lower_bound}"


def _order_faults(model: Model, places: Mapping[Node, int]) -> Iterator[str]:
    """Yields the nodes that depend on a later part. If there are none, the parts have no cycle.

    A node that stays in the main graph runs between two parts, so its moment is a half number.
    """
    moments: dict[Node, float] = {}
    for node in model.graph.nodes:
        needed = max((moments[predecessor] for predecessor in node.predecessors()), default=-1)
        if node in places and places[node] < needed:
            yield f"{node.name!r} is in part {places[node]}, but cannot run before part {ceil(needed)}"
        moments[node] = places.get(node, needed if has_trait(node, Trait.CONSTANT) else floor(needed) + 0.5)


class _PartConditions:
    """The spec's conditions on what a part may hold."""

    def __init__(self, model: Model, spec: PartitionSpec, types: Types) -> None:
        self._model, self._spec, self._types = model, spec, types
        by_shape = [EngineSpec(name="static", static_shapes=True), EngineSpec(name="dynamic")]
        self._engines = by_shape if spec.by == "shape" else spec.engines
        self._targets = {engine.name: Target(engine, model, types.__getitem__) for engine in self._engines}
        self._moves_small_parts = (spec.min_nodes or (4 if spec.by == "shape" else 1)) > 1

    def faults(self, cluster: Cluster, nodes: list[Node]) -> Iterator[str]:
        spec = self._spec
        engine = next((engine for engine in self._engines if engine.name == cluster.kind), None)
        cap = spec.max_weight_bytes if engine is None or engine.max_weight_bytes is None else engine.max_weight_bytes
        if cap is not None and (weight := _stored_bytes(nodes)) > cap:
            yield f"holds {weight:,} bytes of weights, over its cap of {cap:,}"
        for node in nodes:
            if spec.by == "stages":
                if spec.count is None and node.marks.stage is not None and cluster.kind != f"stage{node.marks.stage}":
                    yield f"holds {node.name!r}, which is marked for stage {node.marks.stage}"
            elif spec.by == "engine" and node.marks.stream_label != cluster.stream_label:
                yield f"holds {node.name!r}, which has another stream label"
            elif not (self._takes(engine, node) if engine else node.marks.engine == cluster.kind):
                yield f"holds {node.name!r}, which it does not take"
        if engine is not None and not self._may_hold_others(engine, nodes):
            for earlier in self._engines[: self._engines.index(engine)]:
                yield from (f"holds {n.name!r}, which {earlier.name} takes" for n in nodes if self._takes(earlier, n))

    def _may_hold_others(self, engine: EngineSpec, nodes: list[Node]) -> bool:
        """Returns whether a part may hold nodes that an earlier engine takes.

        Small parts move to the last engine, and a Switch or a tensor without a type can keep nodes together.
        """
        if self._moves_small_parts and engine is self._engines[-1]:
            return True
        if self._model.dialect != ONNX:
            return any(has_trait(node, Trait.SWITCH) for node in nodes)
        made = (self._types[value] for node in nodes for value in node.outputs if value.uses)
        return any(type.dtype is None or type.shape is None for type in made)

    def _takes(self, engine: EngineSpec, node: Node) -> bool:
        if self._mark(node) is not None:
            return self._mark(node) == engine.name
        if (engine.nodes is not None and not _matches(node, engine.nodes)) or _matches(node, engine.exclude_nodes):
            return False
        hosts = engine is self._engines[-1] and engine.ops is None
        return all(
            self._runs(engine, member) if self._mark(member) is None else hosts or self._mark(member) == engine.name
            for member in (node, *filter(is_task, node.nested_nodes()))
        )

    def _mark(self, node: Node) -> str | None:
        return node.marks.engine if self._spec.by == "engine" else None

    def _runs(self, engine: EngineSpec, node: Node) -> bool:
        typed = engine.dtypes is not None or engine.max_rank is not None or engine.static_shapes
        own = self._model.op_name(node.domain, node.op)
        needed = [own]
        if self._model.function_of(node) and not typed and own not in (*(engine.ops or ()), *engine.exclude_ops):
            functions = (self._model.functions[key] for key in called_functions(self._model, [node]))
            keys = (key for function in functions for key, _ in body_records(function))
            needed = [
                self._model.op_name(*key[:2])
                for key in keys
                if key not in self._model.functions and key[:2] != ("", "Constant")
            ]
        if any(op in engine.exclude_ops or (engine.ops is not None and op not in engine.ops) for op in needed):
            return False
        target = self._targets[engine.name]  # only it knows the forms that limits and opsets allow
        if any(map(target.is_too_new, needed)) or target.form_obstacle(node):
            return False
        if engine.static_shapes and (node.marks.force_dynamic or node.attrs.get("_force_unknown_shape")):
            return False
        ports = (value for value in (*node.reads(), *node.outputs) if value.name or value.uses or node.domain)
        return not typed or all(self._suits(engine, value) for value in ports)

    def _suits(self, engine: EngineSpec, value: Value) -> bool:
        type = self._types[value]
        return (
            (engine.dtypes is None or type.dtype in engine.dtypes or (bool(value.const) and type.dtype == "int64"))
            and (engine.max_rank is None or (type.shape is not None and len(type.shape) <= engine.max_rank))
            and (not engine.static_shapes or type.is_static)
        )


def _matches(node: Node, patterns: list[str]) -> bool:
    return any(fnmatchcase(node.name, pattern.replace("[", "[[]")) for pattern in patterns)


def _stored_bytes(nodes: list[Node]) -> int:
    members = (member for node in nodes for member in (node, *node.nested_nodes()))
    values = {value for member in members for value in member.inputs}
    return sum(stored.nbytes for value in values if (stored := value.stored))
