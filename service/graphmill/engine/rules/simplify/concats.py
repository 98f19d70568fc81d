"""Concat, and the ops that undo it."""

from itertools import accumulate

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import is_shape_arithmetic, sole_producer
from graphmill.engine.rules.simplify.slices import split, taken_range
from graphmill.engine.shapes import Dim, rank_of, shape_of
from graphmill.engine.shapes.operands import axis_of


@rule("Concat")
def simplify_concat(node: Node, rewrite: Rewriter) -> Value | None:
    """A Concat takes the parts of a nested one, skips empty inputs, and rejoins all the outputs of a Split."""
    axis = _axis(node)
    if axis is None or is_shape_arithmetic(node.output):
        return None
    parts: list[Value] = []
    for value in node.inputs:
        inner = sole_producer(value, "Concat")
        # The outermost takes them all at once, or a chain would cost its square.
        if inner is not None and _axis(inner) == axis and not _is_nested(node):
            parts += _leaves(inner, axis)
            continue
        if _length(value, axis) != 0:
            parts.append(value)
        whole = value.produced_by("Split")
        if (
            whole
            and value is whole.outputs[-1]
            and _axis(whole) == axis
            and parts[-len(whole.outputs) :] == whole.outputs
        ):
            parts[-len(whole.outputs) :] = whole.inputs[:1]
    if not parts or parts == node.inputs:
        return None
    return parts[0] if len(parts) == 1 else rewrite.like(node, *parts)


def _is_nested(node: Node) -> bool:
    reader = node.output.sole_reader
    return reader is not None and reader.is_op("Concat") and _axis(reader) == _axis(node)


def _leaves(concat: Node, axis: int) -> list[Value]:
    leaves, pending = [], concat.inputs[::-1]
    while pending:
        inner = sole_producer(value := pending.pop(), "Concat")
        if inner is not None and _axis(inner) == axis:
            pending += inner.inputs[::-1]
        else:
            leaves.append(value)
    return leaves


@rule("Split", "Slice", "Gather")
def bypass_concat(node: Node, rewrite: Rewriter) -> list[Value] | None:
    """A Split, Slice or Gather that takes out just what a Concat put in reads those inputs directly."""
    concat = node.inputs[0].produced_by("Concat")
    if concat is None or (axis := _axis(concat)) is None or is_shape_arithmetic(concat.output):
        return None
    lengths = [_length(value, axis) for value in concat.inputs]
    if node.op == "Split":
        same = _axis(node) == axis and None not in lengths and lengths == [_length(v, axis) for v in node.outputs]
        return concat.inputs if same else None
    found, sizes = taken_range(node), [length for length in lengths if isinstance(length, int)]
    if found is None or found[0] != axis or len(sizes) < len(lengths):
        return None
    for value, size, end in zip(concat.inputs, sizes, accumulate(sizes), strict=True):
        if found[1] == range(end - size, end):
            if rank_of(node.output) == rank_of(value):
                return [value]
            stacked = value.produced_by("Unsqueeze")
            if stacked is not None and shape_of(stacked.inputs[0]) == shape_of(node.output):
                return stacked.inputs[:1]
    return None


@rule("Split")
def merge_splits(node: Node, rewrite: Rewriter) -> bool | None:
    """A Split of one output of a Split, along the same axis, joins it."""
    outer = sole_producer(node.inputs[0], "Split")
    if outer is None or (axis := _axis(node)) is None or _axis(outer) != axis or is_shape_arithmetic(node.inputs[0]):
        return None
    port, count = node.inputs[0].port, len(node.outputs)
    lengths = [_length(value, axis) for value in (*outer.outputs[:port], *node.outputs, *outer.outputs[port + 1 :])]
    sizes = [length for length in lengths if isinstance(length, int)]
    if len(sizes) < len(lengths):
        return None
    pieces = split(rewrite, outer.inputs[0], axis, sizes)
    rewrite.replace(node, pieces[port : port + count])
    rewrite.replace(outer, [*pieces[:port], None, *pieces[port + count :]])
    return True


def _axis(node: Node) -> int | None:
    return axis_of(node, rank_of(node.output))


def _length(value: Value, axis: int) -> Dim | None:
    shape = shape_of(value)
    return shape[axis] if shape is not None and axis < len(shape) else None
