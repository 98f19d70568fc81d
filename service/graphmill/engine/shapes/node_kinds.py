"""Tells which nodes are alike, so that a costly decision is made once for all of them."""

from collections.abc import Hashable

from graphmill.engine.ir import Node, Value
from graphmill.engine.shapes.facts import fact_of

_FEW_ELEMENTS = 16


def kind_of(node: Node) -> Hashable:
    """Returns a key of a node's op, its attributes, the types of its operands, and its small constants."""
    outputs = tuple(bool(value.uses) for value in node.outputs)
    return node.domain, node.op, repr(node.attrs), outputs, tuple(map(_operand, node.inputs))


def has_large_constant(node: Node) -> bool:
    """Checks whether a node reads a constant whose elements its kind leaves out."""
    return any(value.const is not None and value.const.size > _FEW_ELEMENTS for value in node.inputs)


def _operand(value: Value) -> Hashable:
    const = value.const
    if const is None:
        fact = fact_of(value)
        return fact.dtype, fact.shape, tuple(fact.ints or ())
    return const.dtype, const.shape, const.size > _FEW_ELEMENTS or const.numpy().tobytes()
