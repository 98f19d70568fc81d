"""The table of shape functions, by op."""

from collections.abc import Callable, Sequence

from graphmill.engine.ir import Model, Node
from graphmill.engine.shapes.facts import Fact

ShapeFunction = Callable[[Node, Model], Fact | Sequence[Fact] | None]
"""A shape function returns the facts of a node's first outputs, or None to leave the node to ONNX's inference."""

SHAPE_FUNCTIONS: dict[str, ShapeFunction] = {}


def infers(*ops: str) -> Callable[[ShapeFunction], ShapeFunction]:
    """Returns a decorator that registers a shape function for these standard ops."""

    def register(function: ShapeFunction) -> ShapeFunction:
        SHAPE_FUNCTIONS.update(dict.fromkeys(ops, function))
        return function

    return register
