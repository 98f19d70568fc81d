"""The shape functions, in a file for each family of ops, and the table that finds them by domain and op."""

from collections.abc import Callable, Sequence

from graphmill.engine.ir import Model, Node
from graphmill.engine.shapes.facts import Fact

ShapeFunction = Callable[[Node, Model], Fact | Sequence[Fact] | None]
"""A shape function returns the facts of a node's first outputs, or None to leave the node to ONNX's inference."""

SHAPE_FUNCTIONS: dict[tuple[str, str], ShapeFunction] = {}


def infers(*ops: str, domain: str = "") -> Callable[[ShapeFunction], ShapeFunction]:
    """Returns a decorator that registers a shape function for these ops. The default domain is standard ONNX."""

    def register(function: ShapeFunction) -> ShapeFunction:
        SHAPE_FUNCTIONS.update({(domain, op): function for op in ops})
        return function

    return register
