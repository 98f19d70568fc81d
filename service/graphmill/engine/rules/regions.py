"""Finds connected groups of nodes that a rule rewrites as a whole."""

from collections.abc import Callable, Iterable
from graphlib import TopologicalSorter

from graphmill.engine.dag.orders import post_order
from graphmill.engine.ir import Node, Value

Region = dict[Node, list[Value]]
"""Each member, with the inputs through which it is linked to others."""
_MAX_NODES = 48


def find_region(
    seeds: Iterable[Node], belongs: Callable[[Node], bool], links: Callable[[Node], list[Value]]
) -> tuple[Region, bool]:
    """Returns the seeds and the nodes linked to them, and whether that is all of them. A large search stops early."""
    region = {seed: links(seed) for seed in seeds}
    pending = list(region)
    while pending:
        node = pending.pop()
        others = [value.producer for value in region[node]]
        for value in node.outputs:
            if max(len(region), len(value.uses)) > _MAX_NODES:
                return region, False
            others += [reader for reader, _ in value.uses if reader not in region and value in links(reader)]
        for other in others:
            if other is not None and other not in region and other.graph is node.graph and belongs(other):
                region[other] = links(other)
                pending.append(other)
    return region, True


def in_runnable_order(region: Region) -> list[Node]:
    needs = {node: [value.producer for value in node.inputs if value.producer in region] for node in region}
    return [node for node in TopologicalSorter(needs).static_order() if node is not None]


def region_before(value: Value, belongs: Callable[[Value], bool]) -> list[Node]:
    """Returns, in a runnable order, the producers that are reached from a value through values that belong."""

    def producers(values: Iterable[Value]) -> list[Node]:
        return [read.producer for read in values if read.producer is not None and belongs(read)]

    return post_order(lambda node: producers(node.inputs), producers([value]))
