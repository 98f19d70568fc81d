"""Removes nodes that hand their input on unchanged."""

from graphmill.engine.formats.onnx.binding import can_stand_as_output
from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Node, Value
from graphmill.engine.ops.effects import Effect, effect_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.shapes import dtype_of, shape_of
from graphmill.engine.shapes.operands import pad_amounts, permutation, reduced_axes, slice_windows

_SHAPE_DECIDES = ("Expand", "Flatten", "Reshape", "Squeeze", "Tile", "Unsqueeze")
_KEEP_ONE_ELEMENT = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")


@rule("Identity", min_opset=1)
def remove_identity(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses an Identity, unless it is what gives a graph output its name."""
    source = node.inputs[0]
    if source.const is not None:
        return None if node.output.is_output else source
    return source if not node.output.is_output or can_stand_as_output(source, rewrite.graph) else None


@rule("Dropout", min_opset=1)
def remove_dropout(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses a Dropout that is not training and whose mask is not read."""
    mask_is_read = any(mask.uses for mask in node.outputs[1:])
    return None if mask_is_read or effect_of(node, rewrite.model) is not Effect.PURE else node.inputs[0]


@rule("Cast", "CastLike")
def remove_no_op_cast(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses a cast to the type that its input already has."""
    dtype = dtype_of(node.output)
    saturates = dtype is None or dtype.startswith("float8")  # even to its own type, it may clamp infinities
    return node.inputs[0] if not saturates and dtype == dtype_of(node.inputs[0]) else None


@rule("CastLike")
def resolve_cast_like(node: Node, rewrite: Rewriter) -> Value | None:
    """A CastLike whose target type is known is a Cast."""
    dtype = dtype_of(node.inputs[1])
    return None if dtype is None else rewrite.op("Cast", node.inputs[0], to=DTYPE_CODES[dtype], **node.attrs)


@rule(*_SHAPE_DECIDES, "Slice", "Pad", "Transpose", "Concat", "Split", "Sum", "Mean", "Max", "Min")
def remove_no_op_layout(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses a Reshape, Expand, Slice, Pad, Transpose or the like that is proved to move nothing."""
    return node.inputs[0] if _moves_nothing(node) else None


def _moves_nothing(node: Node) -> bool:
    shape = shape_of(node.inputs[0])
    same_shape = shape is not None and shape == shape_of(node.output)
    match node.op:
        case "Slice":
            return same_shape and (windows := slice_windows(node)) is not None and all(w.step > 0 for w in windows)
        case "Pad":
            return (amounts := pad_amounts(node)) is not None and all(pair == (0, 0) for pair in amounts)
        case "Transpose":
            if (perm := permutation(node)) is None:
                return False
            moved = [axis for axis in perm if shape is None or not same_shape or shape[axis] != 1]
            return moved == sorted(moved)
        case "Split":
            return len(node.outputs) == 1
    return same_shape if node.op in _SHAPE_DECIDES else len(node.inputs) == 1


@rule(*_KEEP_ONE_ELEMENT)
def remove_no_op_reduction(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses a sum, mean, product, minimum or maximum over axes of length 1 that it keeps."""
    shape = shape_of(node.inputs[0])
    return node.inputs[0] if shape is not None and shape == shape_of(node.output) and reduced_axes(node) else None
