"""Sequences whose members are known, which exporters make of Python lists."""

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.simplify.slices import split
from graphmill.engine.rules.simplify.views import with_axes
from graphmill.engine.shapes import fact_of, rank_of, shape_of
from graphmill.engine.shapes.operands import axis_of

_MAX_PIECES = 256


@rule("SequenceAt", "SequenceLength", "SequenceInsert", "ConcatFromSequence")
def resolve_sequence(node: Node, rewrite: Rewriter) -> Value | None:
    """Reads, counts, extends or concatenates the members of a constructed sequence directly."""
    source = node.inputs[0].produced_by("SequenceConstruct", "SequenceEmpty")
    if source is None:
        return None
    members = list(source.inputs)
    match node.op:
        case "SequenceLength":
            return rewrite.constant(len(members), "int64")
        case "SequenceAt":
            index = _index(node.inputs[1])
            return members[index] if index is not None and -len(members) <= index < len(members) else None
        case "SequenceInsert":
            index = len(members) if node.input(2) is ABSENT else _index(node.inputs[2])
            if index is None or abs(index) > len(members) or (members and node.inputs[0].sole_reader is None):
                return None
            return rewrite.op("SequenceConstruct", *members[:index], node.inputs[1], *members[index:])
    axis = node.attrs["axis"]
    if node.attrs.get("new_axis"):  # stacking needs a node for each member
        return with_axes(rewrite, "Unsqueeze", members[0], [axis]) if len(members) == 1 else None
    return rewrite.op("Concat", *members, axis=axis) if members else None


@rule("SplitToSequence")
def resolve_split_to_sequence(node: Node, rewrite: Rewriter) -> Value | None:
    """A SplitToSequence into a fixed number of pieces, which are only read one by one, is a Split."""
    shape, readers = shape_of(node.inputs[0]), node.output.readers
    axis = axis_of(node, rank_of(node.inputs[0]))
    if not shape or axis is None or not node.attrs.get("keepdims", 1):
        return None  # beside a split size, the standard ignores keepdims and ONNX Runtime does not
    if not all(
        r.is_op("SequenceLength") or (r.is_op("SequenceAt") and _index(r.inputs[1]) is not None) for r in readers
    ):
        return None
    sizes, length = [1] if node.input(1) is ABSENT else fact_of(node.inputs[1]).ints, shape[axis]
    if sizes and rank_of(node.input(1)) != 1:
        if not isinstance(length, int) or sizes[0] <= 0 or length > sizes[0] * _MAX_PIECES:
            return None
        sizes = [min(sizes[0], length - start) for start in range(0, length, sizes[0])]
    return rewrite.op("SequenceConstruct", *split(rewrite, node.inputs[0], axis, sizes)) if sizes else None


@rule("SequenceAt")
def resolve_unbind(node: Node, rewrite: Rewriter) -> Value | None:
    """One member of a tensor that was unbound along an axis is a Gather."""
    source = node.inputs[0].produced_by("SplitToSequence")
    if source is None or not _drops_axis(source) or rank_of(node.inputs[1]) != 0:
        return None
    return rewrite.op("Gather", source.inputs[0], node.inputs[1], axis=source.attrs.get("axis", 0))


def _drops_axis(node: Node) -> bool:
    return node.input(1) is ABSENT and not node.attrs.get("keepdims", 1)


def _index(value: Value) -> int | None:
    numbers = fact_of(value).ints
    return numbers[0] if numbers is not None and len(numbers) == 1 else None
