"""Records edits, so that the driver can undo them and visit the affected nodes again."""

from collections.abc import Callable
from typing import Any

from graphmill.engine.ir.node import Node, Value


class Journal:
    """While a root graph has a journal, the journal records every edit to that graph and its subgraphs."""

    __slots__ = ("changed", "erased", "released", "steps")

    def __init__(self) -> None:
        self.steps: list[tuple[Callable[..., object], tuple[Any, ...]]] = []
        """For each edit, the function and arguments that undo it."""
        self.changed: list[Node] = []
        """Nodes that were added, or whose edges or marks changed."""
        self.released: list[Value] = []
        """Values that lost a use."""
        self.erased: list[Node] = []

    def position(self) -> tuple[int, int, int]:
        return len(self.steps), len(self.changed), len(self.released)

    def undo(self, to: tuple[int, int, int] = (0, 0, 0)) -> None:
        """Undoes the edits that were made after a `position`, or else all of them."""
        steps, changed, released = to
        for inverse, arguments in reversed(self.steps[steps:]):
            inverse(*arguments)
        del self.steps[steps:], self.changed[changed:], self.released[released:]

    def clear(self) -> None:
        self.steps.clear()
        self.changed.clear()
        self.released.clear()
        self.erased.clear()
