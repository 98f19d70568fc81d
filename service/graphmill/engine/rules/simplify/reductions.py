"""Simplifies reductions."""

from functools import partial

from graphmill.engine.ir import Node, Value
from graphmill.engine.ops import Trait, ops_with, sorted_ops_with
from graphmill.engine.rewrite.patterns import op, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.regions import find_region, in_runnable_order
from graphmill.engine.rules.simplify.views import VIEWS
from graphmill.engine.shapes.facts import Shape, shape_of
from graphmill.engine.shapes.operands import reduced_axes

REDUCTIONS = sorted_ops_with(Trait.REDUCTION)
_ELEMENTWISE = ops_with(Trait.UNARY, Trait.BROADCASTING)
x, axes = variables("x axes")


@rule(op(*REDUCTIONS)(x, keepdims=0, axes=axes))
def keep_reduced_dims(rewrite: Rewriter, node: Node, axes: list[int]) -> bool:
    """Makes a reduction keep its dims if a reshape restores them, either at once or after elementwise ops."""
    if (target := _kept_shape(node, axes)) is None or not shape_of(node.output):
        return False
    region, is_complete = find_region([node], partial(_has_same_dims, node, axes), _operands)
    exits = [reader for member in region for reader in member.output.readers if reader not in region]
    is_closed = all(value.producer in region for operands in region.values() for value in operands)
    if not is_complete or not is_closed or not exits:
        return False
    for reader in exits:
        if not reader.is_op(*VIEWS) or shape_of(reader.output) != target or reader.input(1).producer in region:
            return False
    kept: dict[Value, Value] = {}
    for member in in_runnable_order(region):
        changes = {"axes": axes, "keepdims": 1} if member.op in REDUCTIONS else {}
        inputs = member.inputs[:1] if changes else [kept.get(value, value) for value in member.inputs]
        kept[member.output] = rewrite.for_opset(member, *inputs, outputs=1, **changes).output
    for reader in exits:
        rewrite.replace(reader, [kept[reader.inputs[0]]])
    return True


def _kept_shape(reduction: Node, axes: list[int]) -> Shape | None:
    shape = shape_of(reduction.inputs[0])
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape)) if shape else None


def _has_same_dims(first: Node, axes: list[int], node: Node) -> bool:
    if node.domain != "" or len(node.outputs) != 1 or shape_of(node.output) != shape_of(first.output):
        return False
    if node.op in REDUCTIONS:
        return sorted(reduced_axes(node) or ()) == axes and _kept_shape(node, axes) == _kept_shape(first, axes)
    return node.op in _ELEMENTWISE


def _operands(node: Node) -> list[Value]:
    """Returns the inputs of an elementwise node, except for constants of one element."""
    inputs = node.inputs if node.op in _ELEMENTWISE else []
    return [value for value in inputs if value.name and (value.const is None or value.const.size != 1)]
