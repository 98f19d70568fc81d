"""Finds the regions of a graph whose tensors are above a target's rank.

A node in such a region is lowered into Reshape, work at a lower rank, and Reshape. Those Reshapes do not fit until
they are merged with their neighbours', so a region is worth lowering only as a whole.
"""

from collections.abc import Callable
from typing import NamedTuple

from graphmill.engine.ir import Node, Value
from graphmill.engine.targets import Cause, Target


class RankRegion(NamedTuple):
    nodes: list[Node]
    tensors: list[Value]

    def is_worth_lowering(self, can_lower: Callable[[Node], bool]) -> bool:
        """Checks whether more nodes would come to fit than Reshapes would stay at the region's border."""
        lowered = {node for node in self.nodes if node.is_op("Reshape") or can_lower(node)}
        ends = ({value.producer, *value.readers} for value in self.tensors)
        return len(lowered) > sum(not nodes <= lowered and not nodes.isdisjoint(lowered) for nodes in ends)


def tensors_above_rank(node: Node, target: Target) -> list[Value]:
    """Returns the node's computed inputs and outputs that have too many axes."""
    return [
        value
        for value in (*node.reads(), *node.outputs)
        if value.const is None and any(found.cause is Cause.RANK for found in target.value_obstacles(value))
    ]


def rank_region(start: Node, target: Target) -> RankRegion:
    """Returns the nodes that tensors above the target's rank join to this one."""
    nodes, tensors, pending = {start: None}, dict[Value, None](), [start]
    while pending:
        for value in tensors_above_rank(pending.pop(), target):
            if value not in tensors:
                tensors[value] = None
                found = [n for n in (value.producer, *value.readers) if n and not n.is_sink and n not in nodes]
                nodes.update(dict.fromkeys(found))
                pending += found
    return RankRegion(list(nodes), list(tensors))
