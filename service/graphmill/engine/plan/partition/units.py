"""Builds the partitioning problem of a graph: its tasks, their weights, and the edges that must not be cut."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.onnx.tensors import declared_bytes
from graphmill.engine.ir import ONNX, Model, Node, TensorType, Value
from graphmill.engine.ir.model import FunctionKey, body_records, called_functions
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.ops.effects import is_task
from graphmill.engine.plan.partition.boundaries import BoundaryTypes
from graphmill.engine.plan.partition.problem import PartitionProblem, contract
from graphmill.engine.plan.tasks import FrozenGraph, freeze
from graphmill.engine.report.warnings import listed


@dataclass(frozen=True)
class Units:
    """A partitioning problem, together with the graph that it was built from."""

    frozen: FrozenGraph
    problem: PartitionProblem
    join_reasons: dict[int, str]
    """For each unit of several tasks, the reason why they must share a part."""

    def nodes(self, unit: int) -> list[Node]:
        return [self.frozen.nodes[task] for task in self.problem.members[unit]]

    def conflict(self, unit: int, obstacle: str) -> InvalidSpecError:
        """Returns the error for a unit whose nodes must share a part, although `obstacle` prevents that."""
        names = listed([repr(node.name) for node in self.nodes(unit)])
        return InvalidSpecError(
            f"partition: nodes {names} must share a part, as {self.join_reasons[unit]}, but {obstacle}"
        )


def find_units(model: Model, types: BoundaryTypes, sizes: Mapping[Value, TensorType]) -> Units:
    """Groups the tasks of the main graph into units. Most units are a single task."""
    frozen = freeze(model.graph, sizes)
    dag = frozen.dag
    weights = list(_weights(model, frozen))
    held: dict[int, list[int]] = {}
    for number, (_, tasks) in enumerate(weights):
        for task in tasks:
            held.setdefault(task, []).append(number)
    problem = PartitionProblem(
        dag.predecessors,
        dag.successors,
        [(task,) for task in range(len(dag))],
        [(t.bytes or 0, (t.producer, *t.readers)) for t in dag.tensors if t.producer is not None and t.readers],
        held,
        [size for size, _ in weights],
        _kept_apart(model, frozen),
    )
    uncut_edges = _untyped_edges(frozen, types) if model.dialect == ONNX else _conditional_edges(frozen)
    if not uncut_edges:
        return Units(frozen, problem, {})
    problem = contract(problem, uncut_edges)
    unit_of = {task: unit for unit, tasks in enumerate(problem.members) for task in tasks}
    units = Units(frozen, problem, {unit_of[task]: why for (task, _), why in reversed(uncut_edges.items())})
    for unit, predecessors in problem.apart.items():
        if unit in predecessors:
            raise units.conflict(unit, "a path between them leads through a variable, which stays in the root")
    return units


def _untyped_edges(frozen: FrozenGraph, types: BoundaryTypes) -> dict[tuple[int, int], str]:
    """Returns the edges whose tensor has no type that ONNX allows on a boundary, each with that reason."""
    return {
        (tensor.producer, reader): f"{tensor.name!r} has no known dtype and rank (the model could declare them)"
        for tensor, value in (zip(frozen.dag.tensors, frozen.values, strict=True) if types.records else ())
        if tensor.producer is not None and not types.can_cross(value)
        for reader in tensor.readers
    }


def _conditional_edges(frozen: FrozenGraph) -> dict[tuple[int, int], str]:
    """Returns the edges between a Switch and its Merge, each with the reason why it must not be cut.

    Such an edge may be dead, and a call with a dead input would not run at all.
    """
    if not any(has_trait(node, Trait.SWITCH) for node in frozen.nodes):
        return {}
    inside: list[tuple[int, str]] = []
    """For each task, how many Switch nodes enclose its outputs, and the name of the outermost one."""
    for node, predecessors in zip(frozen.nodes, frozen.dag.predecessors, strict=True):
        depth, switch = max((inside[predecessor] for predecessor in predecessors), default=(0, ""))
        change = has_trait(node, Trait.SWITCH) - has_trait(node, Trait.MERGE)
        inside.append((max(depth + change, 0), switch if depth else node.name))
    return {
        (task, successor): f"they are in the branches of {switch!r}"
        for task, (depth, switch) in enumerate(inside)
        for successor in (frozen.dag.successors[task] if depth else ())
    }


def _weights(model: Model, frozen: FrozenGraph) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yields the bytes of each stored tensor, variable, subgraph and function, with the tasks that need it."""
    for tensor, value in zip(frozen.dag.tensors, frozen.values, strict=True):
        if tensor.kind != "computed" and tensor.readers and value.stored:
            yield value.stored.nbytes, tensor.readers
        elif tensor.kind in ("constant", "variable") and tensor.readers:
            yield tensor.bytes or 0, tensor.readers
    callers: dict[FunctionKey, list[int]] = {}
    for task, node in enumerate(frozen.nodes):
        if node.subgraphs:
            values = (value for body in node.subgraphs.values() for graph in body.graphs() for value in graph.values())
            yield sum(stored.nbytes for value in values if (stored := value.stored)), (task,)
        for key in called_functions(model, (node, *node.nested_nodes())) if model.functions else ():
            callers.setdefault(key, []).append(task)
    for key, tasks in callers.items():
        attributes = (attribute for _, record in body_records(model.functions[key]) for attribute in record.attribute)
        yield sum(declared_bytes(a.t, a.name) for a in attributes if a.HasField("t")), tuple(tasks)


def _kept_apart(model: Model, frozen: FrozenGraph) -> dict[int, frozenset[int]]:
    """Returns, for each task, the predecessors that must be in an earlier part.

    Variables and inputs stay in the main graph, so a path through one of them has to leave its part.
    """
    passed = [node for node in model.graph.nodes if (node.inputs or node.control_predecessors) and not is_task(node)]
    tasks = {node: task for task, node in enumerate(frozen.nodes)} if passed else {}
    before: dict[Node, set[int]] = {}
    outside: dict[Node, set[int]] = {}
    apart: dict[int, set[int]] = {}
    for node in passed:
        predecessors = node.predecessors()
        before[node] = {tasks[n] for n in predecessors if n in tasks}.union(*(before.get(n, ()) for n in predecessors))
        outside[node] = (
            set().union(*(outside.get(n, ()) for n in predecessors))
            if has_trait(node, Trait.CONSTANT)
            else before[node]
        )
        for successor in node.successors():
            if successor in tasks and outside[node]:
                apart.setdefault(tasks[successor], set()).update(outside[node])
    return {task: frozenset(predecessors) for task, predecessors in apart.items()}
