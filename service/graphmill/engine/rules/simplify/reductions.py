"""Simplifies reductions."""

from functools import partial

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import BROADCASTING, UNARY
from graphmill.engine.rules.simplify.regions import region_around
from graphmill.engine.rules.simplify.views import VIEWS
from graphmill.engine.shapes import Shape, shape_of
from graphmill.engine.shapes.operands import reduced_axes

REDUCTIONS = (
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("ReduceProd", "ReduceSum", "ReduceSumSquare"),
)


def reduce_like(rewrite: Rewriter, node: Node, data: Value, axes: list[int], op: str = "", keep: bool = False) -> Value:
    """A reduction like this one, but for what is given, in the form of the model's opset."""
    op, keepdims = op or node.op, int(keep or node.attrs.get("keepdims", 1))
    if rewrite.opset >= (13 if op == "ReduceSum" else 18):
        return rewrite.op(op, data, rewrite.ints(axes), keepdims=keepdims)
    return rewrite.op(op, data, axes=axes, keepdims=keepdims)


def kept_reduction(value: Value, op: str) -> tuple[Value, list[int]] | None:
    """The input and the sorted axes of a reduction that keeps its dims."""
    node = value.produced_by(op)
    axes = None if node is None or not node.attrs.get("keepdims", 1) else reduced_axes(node)
    return (node.inputs[0], sorted(axes)) if node is not None and axes else None


@rule(*REDUCTIONS)
def keep_reduced_dims(node: Node, rewrite: Rewriter) -> bool | None:
    """A reduction keeps its dims if its result, perhaps after elementwise work, only gets them back by a reshape."""
    if node.attrs.get("keepdims", 1) or (target := _kept_shape(node)) is None or not shape_of(node.output):
        return None
    axes = sorted(reduced_axes(node) or ())
    region = region_around([node], partial(_shares_dims, node, target), _operands)
    members = set(region)
    exits = [reader for member in region for reader in member.output.readers if reader not in members]
    if not exits or not all(reader.is_op(*VIEWS) and shape_of(reader.output) == target for reader in exits):
        return None
    if any(value.producer not in members for member in region for value in _operands(member)):
        return None
    if any(member.output in reader.inputs[1:] for member in region for reader in exits):
        return None
    kept: dict[Value, Value] = {}
    for member in region:
        if member.op in REDUCTIONS:
            kept[member.output] = reduce_like(rewrite, member, member.inputs[0], axes, keep=True)
        else:
            kept[member.output] = rewrite.like(member, *(kept.get(value, value) for value in member.inputs))
    for reader in exits:
        rewrite.replace(reader, [kept[reader.inputs[0]]])
    return True


def _kept_shape(reduction: Node) -> Shape | None:
    shape, axes = shape_of(reduction.inputs[0]), reduced_axes(reduction)
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape)) if shape and axes else None


def _shares_dims(first: Node, target: Shape, node: Node) -> bool:
    if node.domain != "" or len(node.outputs) != 1 or shape_of(node.output) != shape_of(first.output):
        return False
    if node.op in REDUCTIONS:
        return _kept_shape(node) == target and set(reduced_axes(node) or ()) == set(reduced_axes(first) or ())
    return node.op in UNARY or node.op in BROADCASTING


def _operands(node: Node) -> list[Value]:
    """Of an elementwise node, without the single numbers."""
    if node.op not in UNARY and node.op not in BROADCASTING:
        return []
    return [value for value in node.inputs if value.name and (value.const is None or value.const.size != 1)]
