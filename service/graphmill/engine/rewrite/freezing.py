"""Freezes nodes, so that no rule changes them.

While the rules run, a frozen node has another domain. Every rule then takes it for an unknown op, which may do
anything, so no rule needs a check of its own. The facts about the node's outputs stay.
"""

from collections.abc import Iterable

from graphmill.engine.ir import Graph, Node

_PREFIX = "<frozen>"


def freeze(nodes: Iterable[Node], graph: Graph) -> None:
    for node in nodes:
        if not is_frozen(node):
            graph.update(node, "domain", _PREFIX + node.domain)


def is_frozen(node: Node | None) -> bool:
    return node is not None and node.domain.startswith(_PREFIX)


def thaw(graph: Graph) -> None:
    """Gives each frozen node of a graph and its subgraphs its own domain back."""
    for node in graph.all_nodes():
        if node.domain:
            node.domain = node.domain.removeprefix(_PREFIX)
