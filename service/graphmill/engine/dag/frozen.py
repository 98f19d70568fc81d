"""A graph's tasks and tensors as plain numbers, which is the form that the planners work on."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Adjacency = Sequence[Sequence[int]]
"""Holds, for each node, the numbers of its predecessors or of its successors."""
Edges = tuple[tuple[int, ...], ...]
TensorKind = Literal["computed", "input", "constant", "variable"]


class DagTensor(NamedTuple):
    """A value that the graph defines, or that it captures from an outer graph. A captured value is an input."""

    name: str
    kind: TensorKind
    bytes: int | None
    producer: int | None
    """The task that computes the tensor, if a task does."""
    readers: tuple[int, ...]
    """The tasks that read the tensor, directly or in their subgraphs, in ascending order."""
    is_output: bool
    """True for graph outputs, and for inputs of nodes that launch no task. These must outlive the graph."""


@dataclass(frozen=True, slots=True)
class Dag:
    """An immutable graph of tasks. They are numbered in topological order, so every edge leads to a higher number."""

    names: tuple[str, ...]
    predecessors: Edges
    """The tasks that each task waits for, in ascending order.

    Data edges, captures and control edges all count, also when they pass through nodes that launch no task.
    """
    successors: Edges
    tensors: tuple[DagTensor, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @staticmethod
    def of(
        predecessors: Sequence[Iterable[int]], names: Sequence[str] = (), tensors: Sequence[DagTensor] = ()
    ) -> "Dag":
        """Builds a DAG from the predecessors of each task. Without `names`, the tasks are named by their numbers."""
        edges = tuple(tuple(sorted(set(tasks))) for tasks in predecessors)
        successors = tuple(map(tuple, successors_of(edges)))
        return Dag(tuple(names or map(str, range(len(edges)))), edges, successors, tuple(tensors))


def successors_of(predecessors: Adjacency) -> list[list[int]]:
    """Returns the successors of each node, in ascending order."""
    successors: list[list[int]] = [[] for _ in predecessors]
    for node, needed in enumerate(predecessors):
        for predecessor in needed:
            successors[predecessor].append(node)
    return successors
