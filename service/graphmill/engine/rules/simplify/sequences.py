"""Removes sequences whose members are known. Exporters make such sequences from Python lists."""

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.patterns import op, result_of, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.simplify.slices import split
from graphmill.engine.shapes.facts import fact_of, rank_of, shape_of
from graphmill.engine.shapes.operands import axis_of

_MAX_PIECES = 256
x, index = variables("x index")
_constructed = result_of("SequenceConstruct", "SequenceEmpty").node("source")


@rule(op("SequenceAt", "SequenceLength", "SequenceInsert", "ConcatFromSequence")(_constructed, ...))
def resolve_sequence(rewrite: Rewriter, node: Node, source: Node) -> Value | None:
    """Reads, counts, extends or concatenates the members of a constructed sequence directly."""
    members = source.inputs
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
        return rewrite.for_opset("Unsqueeze", members[0], axes=[axis]).output if len(members) == 1 else None
    return rewrite.op("Concat", *members, axis=axis) if members else None


@rule("SplitToSequence")
def resolve_split_to_sequence(node: Node, rewrite: Rewriter) -> Value | None:
    """Replaces a SplitToSequence with a Split, if it has a fixed number of pieces that are read one by one."""
    shape, axis = shape_of(node.inputs[0]), axis_of(node, rank_of(node.inputs[0]))
    if not shape or axis is None or not node.attrs.get("keepdims", 1):
        return None  # when a split size is given, the standard ignores keepdims and ONNX Runtime does not
    for reader in node.output.readers:
        if not reader.is_op("SequenceLength") and (not reader.is_op("SequenceAt") or _index(reader.inputs[1]) is None):
            return None
    sizes, length = [1] if node.input(1) is ABSENT else fact_of(node.inputs[1]).ints, shape[axis]
    if sizes and rank_of(node.input(1)) != 1:
        if not isinstance(length, int) or sizes[0] <= 0 or length > sizes[0] * _MAX_PIECES:
            return None
        sizes = [min(sizes[0], length - start) for start in range(0, length, sizes[0])]
    return rewrite.op("SequenceConstruct", *split(rewrite, node.inputs[0], axis, sizes)) if sizes else None


@rule(op.SequenceAt(op.SplitToSequence(x, keepdims=0).shared().node("source"), index))
def resolve_unbind(rewrite: Rewriter, source: Node, x: Value, index: Value) -> Value | None:
    """Replaces one member of a tensor that was unbound along an axis with a Gather."""
    return rewrite.op("Gather", x, index, axis=source.attrs.get("axis", 0)) if rank_of(index) == 0 else None


def _index(value: Value) -> int | None:
    numbers = fact_of(value).ints
    return numbers[0] if numbers is not None and len(numbers) == 1 else None
