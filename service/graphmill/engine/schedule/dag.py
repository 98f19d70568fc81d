"""A graph's tasks, frozen into integers for the planners."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from graphmill.engine.errors import LimitExceededError
from graphmill.engine.ir import Graph, Node, TensorType, Value, is_task
from graphmill.engine.ir.orders import stable

MAX_INHERITED_EDGES = 5_000_000
"""A taskless node orders each task before it ahead of each task after it, so these edges can be quadratic."""

Edges = tuple[tuple[int, ...], ...]
TensorKind = Literal["computed", "input", "constant", "variable"]


@dataclass(frozen=True, slots=True)
class DagTensor:
    """A value that the graph defines, or captures from outside. Captured ones count as inputs."""

    name: str
    kind: TensorKind
    bytes: int | None
    producer: int | None
    """The task that computes it."""
    readers: tuple[int, ...]
    """Tasks that read it, themselves or in their subgraphs, in rising order."""
    is_output: bool
    """Whether it must outlive the graph."""


@dataclass(frozen=True, slots=True)
class Dag:
    """Tasks are numbered in a runnable order, so every edge goes from a lower number to a higher one."""

    names: tuple[str, ...]
    predecessors: Edges
    """By data, capture or control edge, directly or through taskless nodes, in rising order."""
    successors: Edges
    tensors: tuple[DagTensor, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @staticmethod
    def of(
        predecessors: Sequence[Iterable[int]], names: Sequence[str] = (), tensors: Sequence[DagTensor] = ()
    ) -> "Dag":
        leaders = tuple(tuple(sorted(set(tasks))) for tasks in predecessors)
        followers: list[list[int]] = [[] for _ in leaders]
        for task, tasks in enumerate(leaders):
            for leader in tasks:
                followers[leader].append(task)
        return Dag(tuple(names or map(str, range(len(leaders)))), leaders, tuple(map(tuple, followers)), tuple(tensors))


@dataclass(frozen=True, slots=True)
class FrozenGraph:
    """A DAG, and the way back from its numbers to the graph."""

    dag: Dag
    nodes: tuple[Node, ...]
    """The node of each task."""
    values: tuple[Value, ...]
    """The value of each of the DAG's tensors."""


def freeze(graph: Graph, types: Mapping[Value, TensorType] | None = None) -> FrozenGraph:
    """One graph, without the insides of its subgraphs. With no `types`, the DAG lists no tensors."""
    order = stable(graph)
    tasks = {node: number for number, node in enumerate(filter(is_task, order))}
    predecessors = _task_predecessors(order, tasks)
    tensors = {} if types is None else _tensors(graph, order, tasks, types)
    dag = Dag.of(predecessors, [node.name for node in tasks], list(tensors.values()))
    return FrozenGraph(dag, tuple(tasks), tuple(tensors))


def tensor_name(value: Value) -> str:
    """An ONNX tensor goes by its own name, any other by `node:port`."""
    producer = value.producer
    return value.name or ("" if producer is None else f"{producer.name}:{value.port}")


def _task_predecessors(order: list[Node], tasks: dict[Node, int]) -> list[set[int]]:
    found: dict[Node, set[int]] = {}
    inherited = 0
    for node in order:
        found[node] = leaders = set()
        for leader in node.predecessors():
            if leader in tasks:
                leaders.add(tasks[leader])
                continue
            leaders |= found[leader]
            inherited += len(found[leader])
            if inherited > MAX_INHERITED_EDGES:
                raise LimitExceededError(
                    f"orderings through {leader.name!r} and other nodes that launch no task come to more than the "
                    f"limit of {MAX_INHERITED_EDGES:,} edges: let a task, such as a NoOp, join them"
                )
    return [found[node] for node in tasks]


def _tensors(
    graph: Graph, order: list[Node], tasks: dict[Node, int], types: Mapping[Value, TensorType]
) -> dict[Value, DagTensor]:
    readers: dict[Value, dict[int, None]] = {value: {} for value in (*graph.inputs, *graph.constants)}
    outputs = set(graph.outputs)
    for node in order:
        for value in node.reads():
            tasks_reading = readers.setdefault(value, {})
            if node in tasks:
                tasks_reading[tasks[node]] = None
            elif node.op == "NetOutput":
                outputs.add(value)
        # A nameless output of a standard ONNX op is one that was left out.
        readers.update((value, {}) for value in node.outputs if value.name or value.uses or node.domain)
    return {
        value: DagTensor(
            name=tensor_name(value),
            kind=_kind(value, tasks),
            bytes=value.const.nbytes if value.const else types.get(value, value.type).nbytes,
            producer=None if value.producer is None else tasks.get(value.producer),
            readers=tuple(tasks_reading),
            is_output=value in outputs,
        )
        for value, tasks_reading in readers.items()
    }


def _kind(value: Value, tasks: dict[Node, int]) -> TensorKind:
    producer = value.producer
    if producer is None:
        return "constant" if value.home is not None and value in value.home.constants else "input"
    if producer in tasks:
        return "computed"
    if is_task(producer):
        return "input"
    if producer.op in ("Const", "Constant"):
        return "constant"
    return "variable" if producer.op in ("Variable", "VariableV2") else "input"
