"""The few facts about a node by which the driver picks the rules that could fire on it."""

from collections.abc import Callable
from typing import NamedTuple

from graphmill.engine.ir import Node
from graphmill.engine.ir.node import ABSENT

CONSTANT, OMITTED, GRAPH_INPUT = "<constant>", "<omitted>", "<input>"


class Outline(NamedTuple):
    """Nodes with equal outlines are offered to the same rules, so a test on an outline runs once for all of them."""

    domain: str
    op: str
    is_shape_arithmetic: bool
    """Whether inference tracks the elements of an output, as it does for small integer tensors."""
    sources: tuple[str, ...]
    """For each input, the op that produces it (without its domain), or `CONSTANT`, `OMITTED` or `GRAPH_INPUT`."""


OutlineTest = Callable[[Outline], bool]
OutlineFields = tuple[str, str, bool, tuple[str, ...]]


def outline_fields(node: Node) -> OutlineFields:
    """Returns a node's outline as a plain tuple, which is quicker to make than the class."""
    sources = []
    for value in node.inputs:
        if value.const is not None:
            sources.append(CONSTANT)
        elif value.producer is not None:
            sources.append(value.producer.op)
        else:
            sources.append(OMITTED if value is ABSENT else GRAPH_INPUT)
    tracked = False
    for value in node.outputs:
        if value.fact is not None and value.fact.entries is not None:
            tracked = True
    return node.domain, node.op, tracked, tuple(sources)


def reads(*sources: str) -> OutlineTest:
    """Returns a test for nodes with an input that comes from one of these ops."""
    wanted = frozenset(sources)
    return lambda outline: not wanted.isdisjoint(outline.sources)


def reads_only_constants(outline: Outline) -> bool:
    return all(source in (CONSTANT, OMITTED) for source in outline.sources)


def works_on_data(outline: Outline) -> bool:
    """Leaves out arithmetic on shapes, which the shape rules rebuild as a whole."""
    return not outline.is_shape_arithmetic


def reads_data_from(*sources: str) -> OutlineTest:
    """Returns a test like `reads`, which also leaves out arithmetic on shapes."""
    has_source = reads(*sources)
    return lambda outline: works_on_data(outline) and has_source(outline)


def has_computed_input(*ports: int) -> OutlineTest:
    """Returns a test for nodes whose input at one of these ports is not a constant."""
    return lambda outline: any(
        port in ports and source not in (CONSTANT, OMITTED) for port, source in enumerate(outline.sources)
    )
