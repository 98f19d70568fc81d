"""Converts a graph into the frozen DAG that the planners work on, and computes its running orders.

A task is a node that launches work. Inputs, outputs, constants and variables are taskless nodes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from graphmill.engine.dag.frozen import Dag, DagTensor, TensorKind
from graphmill.engine.dag.orders import CycleError, OrderKind, input_order_error, leading_nodes, topological
from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.ir import Graph, Node, TensorType, Value
from graphmill.engine.ir.naming import tensor_name
from graphmill.engine.ir.sorting import stable
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.ops.effects import is_task

MAX_INHERITED_EDGES = 5_000_000
"""A taskless node links every task before it to every task after it, which can need quadratically many edges."""


@dataclass(frozen=True, slots=True)
class FrozenGraph:
    """A DAG, together with the nodes and values that its numbers stand for."""

    dag: Dag
    nodes: tuple[Node, ...]
    """The node of each task."""
    values: tuple[Value, ...]
    """The value of each of the DAG's tensors."""
    order: tuple[Node, ...]
    """All nodes, including those that launch no task, in topological order."""


def freeze(graph: Graph, types: Mapping[Value, TensorType] | None = None) -> FrozenGraph:
    """Returns the DAG of one graph, without the contents of its subgraphs. It lists tensors only if given `types`."""
    order = graph.nodes
    try:
        tasks, predecessors = _task_predecessors(order)
    except KeyError:  # rarely, a node is stored before one that it needs
        tasks, predecessors = _task_predecessors(order := stable(graph))
    frozen = FrozenGraph(Dag.of(predecessors, [node.name for node in tasks]), tuple(tasks), (), tuple(order))
    return frozen if types is None else with_tensors(graph, frozen, types)


def with_tensors(graph: Graph, frozen: FrozenGraph, types: Mapping[Value, TensorType]) -> FrozenGraph:
    """Returns the frozen graph with its tensors listed."""
    tensors = _tensors(graph, frozen.order, {node: task for task, node in enumerate(frozen.nodes)}, types)
    return replace(frozen, dag=replace(frozen.dag, tensors=tuple(tensors.values())), values=tuple(tensors))


def _task_predecessors(order: list[Node]) -> tuple[dict[Node, int], list[set[int]]]:
    """Returns the number of each task and its predecessors. Raises `KeyError` if `order` is not topological."""
    tasks: dict[Node, int] = {}
    found: dict[Node, set[int]] = {}
    inherited = 0
    for node in order:
        needed: set[int] = set()
        for predecessor in node.predecessors():
            if predecessor in tasks:
                needed.add(tasks[predecessor])
                continue
            needed |= found[predecessor]
            inherited += len(found[predecessor])
            if inherited > MAX_INHERITED_EDGES:
                raise LimitExceededError(
                    f"the dependencies through {predecessor.name!r} and other nodes that launch no task exceed the "
                    f"limit of {MAX_INHERITED_EDGES:,} edges: join them with a task, such as a NoOp"
                )
        found[node] = needed
        if is_task(node):
            tasks[node] = len(tasks)
        elif node.subgraphs:
            raise InvalidGraphError(f"node {node.name!r} has subgraphs, but a {node.op} launches nothing")
    return tasks, [found[node] for node in tasks]


def _tensors(
    graph: Graph, order: Sequence[Node], tasks: dict[Node, int], types: Mapping[Value, TensorType]
) -> dict[Value, DagTensor]:
    readers: dict[Value, list[int]] = {value: [] for value in (*graph.inputs, *graph.constants)}
    outputs = set(graph.outputs)
    for node in order:
        task = tasks.get(node)
        for value in node.reads():
            reading = readers.setdefault(value, [])
            if task is None:
                outputs.add(value)
            elif not reading or reading[-1] != task:
                reading.append(task)
        for value in node.outputs:
            if value.name or value.uses or node.domain:  # skips the omitted outputs of standard ONNX ops
                readers[value] = []
    tensors = {}
    for value, reading in readers.items():
        producer = None if value.producer is None else tasks.get(value.producer)
        kind = value_kind(value) if producer is None else "computed"
        if producer is None and kind == "computed":  # by an outer graph
            kind = "input"
        size = (value.const or types.get(value, value.type)).nbytes
        tensors[value] = DagTensor(tensor_name(value), kind, size, producer, tuple(reading), value in outputs)
    return tensors


def value_kind(value: Value) -> TensorKind:
    node = value.producer
    if node is None:
        return "constant" if value.home is not None and value in value.home.constants else "input"
    if value.const is not None or has_trait(node, Trait.CONSTANT):
        return "constant"
    if has_trait(node, Trait.INPUT):
        return "input"
    return "variable" if has_trait(node, Trait.VARIABLE) else "computed"


def ordered(graph: Graph, by: OrderKind, *, reverse: bool = False, inputs: Sequence[str] = ()) -> list[Node]:
    """Returns the nodes of one graph in a topological order of the kind `by`, with `inputs` in the order given."""
    nodes = graph.nodes
    number = {node: index for index, node in enumerate(nodes)}
    predecessors = [[number[predecessor] for predecessor in node.predecessors()] for node in nodes]
    starts = {name: [number[node] for node in found] for name, found in input_nodes(graph).items()} if inputs else {}
    try:
        return [nodes[i] for i in topological(predecessors, by, reverse=reverse, first=leading_nodes(starts, inputs))]
    except CycleError as cycle:
        stable(graph)  # raises if the graph has a cycle even without the requested order
        raise input_order_error([nodes[index].name for index in cycle.nodes]) from None


def input_nodes(graph: Graph) -> dict[str, list[Node]]:
    """Returns the node of each graph input. An ONNX input has no node, so it gets the start nodes that read it."""
    found: dict[str, list[Node]] = {value.name: [] for value in graph.inputs}
    for node in graph.nodes:
        if has_trait(node, Trait.INPUT):
            found[node.name] = [node]
        elif graph.inputs and not node.predecessors():
            for value in node.reads():
                if value.home is graph and value.name in found:
                    found[value.name].append(node)
    return found
