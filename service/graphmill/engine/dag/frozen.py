"""x"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Adjacency = Sequence[Sequence[int]]
Edges = tuple[tuple[int, ...], ...]
TensorKind = Literal["computed", "input", "constant", "variable"]


class DagTensor(NamedTuple):
    """A value that the graph defines, or captures from outside. Captured ones count as inputs."""

    name: str
    kind: TensorKind
    bytes: int | None
    producer: int | None
    """The task that computes it."""
    readers: tuple[int, ...]
    """Tasks that read it, themselves or in their subgraphs, in rising order."""
    is_output: bool
    """Whether it must outlive the graph, as must what a node reads that launches no task."""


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
