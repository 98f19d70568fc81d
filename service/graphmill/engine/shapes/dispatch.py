"""The table of our own shape functions."""

from collections.abc import Callable, Sequence

from graphmill.engine.ir import Model, Node
from graphmill.engine.shapes.facts import Fact

ShapeFunction = Callable[[Node, Model], Fact | Sequence[Fact] | None]
"""Gives the facts of a node's first outputs, or None to leave the node to ONNX's own inference."""

SHAPE_FUNCTIONS: dict[str, ShapeFunction] = {}


def infers(*ops: str) -> Callable[[ShapeFunction], ShapeFunction]:
    def register(function: ShapeFunction) -> ShapeFunction:
        SHAPE_FUNCTIONS.update(dict.fromkeys(ops, function))
        return function

    return register
