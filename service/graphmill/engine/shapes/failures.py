"""Detects nodes whose input shapes are proved to be incompatible, so that they fail in every run."""

from math import prod

from graphmill.engine.ir import Node
from graphmill.engine.shapes.dims import Dim
from graphmill.engine.shapes.facts import fact_of, shape_of
from graphmill.engine.shapes.operands import ints_operand

_BINARY = ("Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub")
_CHECKED_OPS = frozenset({"Conv", "MatMul", "Reshape", "Squeeze", *_BINARY})


def must_fail(node: Node) -> bool:
    """Returns whether the node is proved to fail. The answer is valid from opset 7 on.

    Runtimes accept mismatched shapes when a dim is empty, so only sizes above 0 are compared.
    """
    if node.op not in _CHECKED_OPS or node.domain or (first := shape_of(node.input(0))) is None:
        return False
    if node.op == "Squeeze":
        axes = ints_operand(node, "axes") or ()
        return any(-len(first) <= axis < len(first) and _differ(first[axis], 1) for axis in axes)
    if node.op == "Reshape":
        source, target = fact_of(node.inputs[0]).static_shape, ints_operand(node, "shape")
        if source is None or target is None or 0 in target:
            return False
        return prod(source) % prod(target) != 0 if -1 in target else _differ(prod(source), prod(target))
    second = shape_of(node.input(1))
    if not first or not second or 0 in (*first, *second):
        return False
    if node.op == "MatMul":
        return _differ(first[-1], second[max(len(second) - 2, 0)])
    if node.op == "Conv" and min(len(first), len(second)) > 1:
        return _differ(first[1], second[1] * node.attrs.get("group", 1))
    pairs = zip(first[::-1], second[::-1], strict=False)
    return node.op in _BINARY and any(_differ(*pair) and 1 not in pair for pair in pairs)


def _differ(first: Dim, second: Dim) -> bool:
    """Returns whether both dims are positive numbers and are not equal."""
    return isinstance(first, int) and isinstance(second, int) and 0 < min(first, second) < max(first, second)
