"""Simplifies Concat, and the ops that take its result apart again."""

from itertools import accumulate

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.outline import works_on_data
from graphmill.engine.rewrite.patterns import op, result_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.simplify.slices import split, taken_range
from graphmill.engine.shapes.dims import Dim
from graphmill.engine.shapes.facts import fact_of, rank_of, shape_of
from graphmill.engine.shapes.operands import axis_of


@rule("Concat", when=works_on_data)
def simplify_concat(node: Node, rewrite: Rewriter) -> Value | None:
    """Merges nested Concats, drops their empty inputs, and replaces all the outputs of a Split with its input."""
    if (axis := _axis(node)) is None:
        return None
    parts: list[Value] = []
    for value in node.inputs:
        # The outermost Concat takes all the nested parts at once, or a chain would take quadratic time.
        if _is_nested(value) and not _is_nested(node.output):
            parts += _nested_parts(value)
            continue
        if _length(value, axis) != 0:
            parts.append(value)
        whole = value.produced_by("Split")
        if whole and value is whole.outputs[-1] and _axis(whole) == axis and parts[-value.port - 1 :] == whole.outputs:
            parts[-len(whole.outputs) :] = whole.inputs[:1]
    if not parts or parts == node.inputs:
        return None
    return parts[0] if len(parts) == 1 else rewrite.like(node, *parts)


def _is_nested(value: Value) -> bool:
    """Checks whether a value is the result of a Concat, and is read only by a Concat along the same axis."""
    inner = value.produced_by("Concat")
    outer = inner and value.sole_reader
    return inner is not None and outer is not None and outer.is_op("Concat") and _axis(outer) == _axis(inner)


def _nested_parts(start: Value) -> list[Value]:
    parts, pending = [], [start]
    while pending:
        if _is_nested(value := pending.pop()) and value.producer is not None:
            pending += value.producer.inputs[::-1]
        else:
            parts.append(value)
    return parts


_joined_data = result_of("Concat").node("concat").where(lambda value: fact_of(value).entries is None)


@rule(op("Split", "Slice", "Gather")(_joined_data, ...))
def bypass_concat(rewrite: Rewriter, node: Node, concat: Node) -> list[Value] | None:
    """Replaces a Split, Slice or Gather that takes out exactly what a Concat put in with those inputs."""
    if (axis := _axis(concat)) is None:
        return None
    if node.op == "Split":
        lengths = [_length(value, axis) for value in concat.inputs]
        same = _axis(node) == axis and None not in lengths and lengths == [_length(v, axis) for v in node.outputs]
        return concat.inputs if same else None
    sizes, taken = _fixed_lengths(concat.inputs, axis), taken_range(node)
    for value, size, end in zip(concat.inputs, sizes, accumulate(sizes), strict=False):
        if taken == (axis, range(end - size, end)):
            if rank_of(node.output) == rank_of(value):
                return [value]
            stacked = value.produced_by("Unsqueeze")
            if stacked is not None and shape_of(stacked.inputs[0]) == shape_of(node.output):
                return stacked.inputs[:1]
    return None


@rule(op.Split(result_of("Split").node("first").named("piece"), ...), when=works_on_data)
def merge_splits(rewrite: Rewriter, node: Node, first: Node, piece: Value) -> bool:
    """Merges a Split of one output of another Split, along the same axis, into that Split."""
    if piece.sole_reader is not node or (axis := _axis(node)) is None or _axis(first) != axis:
        return False
    port, count = piece.port, len(node.outputs)
    if not (sizes := _fixed_lengths([*first.outputs[:port], *node.outputs, *first.outputs[port + 1 :]], axis)):
        return False
    pieces = split(rewrite, first.inputs[0], axis, sizes)
    rewrite.replace(node, pieces[port : port + count])
    rewrite.replace(first, [*pieces[:port], None, *pieces[port + count :]])
    return True


@rule("Split", when=works_on_data)
def slice_used_piece(node: Node, rewrite: Rewriter) -> bool:
    """Replaces a Split of which only one piece is read with a Slice, which does not copy the other pieces."""
    used = [piece for piece in node.outputs if piece.uses]
    if len(used) != 1 or len(node.outputs) == 1 or (axis := _axis(node)) is None:
        return False
    if not (sizes := _fixed_lengths(node.outputs[: used[0].port + 1], axis)):
        return False
    piece = rewrite.for_opset("Slice", node.inputs[0], starts=[sum(sizes[:-1])], ends=[sum(sizes)], axes=[axis]).output
    rewrite.replace(node, [piece if output is used[0] else None for output in node.outputs])
    return True


def _axis(node: Node) -> int | None:
    return axis_of(node, rank_of(node.output))


def _length(value: Value, axis: int) -> Dim | None:
    shape = shape_of(value)
    return shape[axis] if shape is not None and axis < len(shape) else None


def _fixed_lengths(values: list[Value], axis: int) -> list[int]:
    """Returns the length of each value along the axis, or an empty list unless all of them are numbers."""
    sizes = [length for value in values if isinstance(length := _length(value, axis), int)]
    return sizes if len(sizes) == len(values) else []
