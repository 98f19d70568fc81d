"""Keeps the declared types of outputs and of intermediate tensors true while a model changes."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from graphmill.engine.ir import Graph, Node, Value
from graphmill.engine.shapes.facts import fact_of
from graphmill.engine.shapes.planning import type_of


def declarations(root: Graph) -> Iterator[tuple[Value, Value]]:
    """Yields each holder of a declared type, with the value that it describes. They differ for a graph's output."""
    for graph in root.graphs():
        yield from ((value, value) for node in graph.nodes for value in node.outputs)
        yield from zip(graph.output_slots, graph.outputs, strict=True)


def declare_proved_sizes(pairs: Iterable[tuple[Value, Value]]) -> None:
    """Declares each size that is proved to be a number. Other dims keep their names. The values must hold facts."""
    for declared, value in pairs:
        if declared.type.dtype is not None and (proved := type_of(fact_of(value)).shape) is not None:
            hint = declared.type.shape
            names = hint if hint is not None and len(hint) == len(proved) else proved
            dims = (dim if isinstance(dim, int) else name for dim, name in zip(proved, names, strict=True))
            declared.type = replace(declared.type, shape=tuple(dims))


def forget_sizes_after(root: Graph, nodes: Iterable[Node]) -> None:
    """Withdraws the declared numbers of all tensors that depend on these nodes."""
    pending, reached = list(nodes), set[Value]()
    seen = set(pending)
    while pending:
        node = pending.pop()
        values = [*node.outputs, *(value for body in node.subgraphs.values() for value in body.inputs)]
        reached.update(values)
        owners = [node.graph.parent] if node.is_sink and node.graph is not None and node.graph.parent else []
        pending += (new := {*owners, *(reader for value in values for reader in value.readers)} - seen)
        seen |= new
    for declared, value in (*declarations(root), *((value, value) for value in reached)):
        if value in reached and (shape := declared.type.shape):
            declared.type = replace(declared.type, shape=tuple(None if isinstance(d, int) else d for d in shape))
