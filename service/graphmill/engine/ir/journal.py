"""A record of edits, so that they can be undone and their neighbours looked at again."""

from collections.abc import Callable
from typing import Any

from graphmill.engine.ir.node import Node, Value


class Journal:
    """While one is set on a root graph, every edit in that graph and its subgraphs is recorded here."""

    __slots__ = ("changed", "released", "steps")

    def __init__(self) -> None:
        self.steps: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        """The inverse of each edit."""
        self.changed: list[Node] = []
        """Nodes that were added, or whose edges or marks changed."""
        self.released: list[Value] = []
        """Values that lost a use."""

    def undo(self) -> None:
        for inverse, arguments in reversed(self.steps[:]):
            inverse(*arguments)
        self.clear()

    def clear(self) -> None:
        self.steps.clear()
        self.changed.clear()
        self.released.clear()
