"""Finds the nodes before a value that have to be rebuilt with it, because their tensors do not fit either."""

from collections.abc import Callable

from graphmill.engine.ir import Node, Value


def region_before(value: Value, belongs: Callable[[Value], bool]) -> list[Node]:
    """Returns, in a runnable order, the producers that are reached from a value through values that belong."""
    done: dict[Node, None] = {}
    stack = [(value, False)]
    while stack:
        current, is_ready = stack.pop()
        node = current.producer
        if node is None or node in done:
            continue
        if is_ready:
            done[node] = None
        elif belongs(current):
            stack += [(current, True), *((operand, False) for operand in reversed(node.inputs))]
    return list(done)
