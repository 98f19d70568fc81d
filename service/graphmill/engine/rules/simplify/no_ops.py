"""Removes nodes whose output equals their input."""

from graphmill.engine.formats.onnx.binding import can_stand_as_output
from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Node, Value
from graphmill.engine.ops import Effect, Trait, sorted_ops_with
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.rewrite.outline import Outline
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.shapes import dtype_of, shape_of
from graphmill.engine.shapes.operands import moves_only_unit_axes, pad_amounts, permutation, reduced_axes, slice_windows

_SHAPE_DECIDES = (*sorted_ops_with(Trait.VIEW), "Expand", "Tile")
"""These ops change nothing if their result has the shape of their input."""
_VARIADIC = ("Concat", "Max", "Mean", "Min", "Sum")


@rule("Identity", min_opset=1)
def remove_identity(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses an Identity, unless it is needed to give a graph output its name."""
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
    saturates = dtype is None or dtype.startswith("float8")  # such a cast may clamp infinities, even to the same type
    return node.inputs[0] if not saturates and dtype == dtype_of(node.inputs[0]) else None


@rule("CastLike")
def resolve_cast_like(node: Node, rewrite: Rewriter) -> Value | None:
    """Replaces a CastLike whose target type is known with a Cast."""
    dtype = dtype_of(node.inputs[1])
    return None if dtype is None else rewrite.op("Cast", node.inputs[0], to=DTYPE_CODES[dtype], **node.attrs)


def _may_move_nothing(outline: Outline) -> bool:
    return outline.op not in _VARIADIC or len(outline.sources) == 1


@rule(*_SHAPE_DECIDES, *_VARIADIC, "Pad", "Slice", "Split", "Transpose", when=_may_move_nothing)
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
            return moves_only_unit_axes(node) if same_shape else (perm := permutation(node)) == sorted(perm or ())
    return same_shape if node.op in _SHAPE_DECIDES else len(node.outputs) == 1


@rule("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
def remove_no_op_reduction(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses a sum, mean, product, minimum or maximum that only reduces axes of length 1, and keeps them."""
    shape = shape_of(node.inputs[0])
    return node.inputs[0] if shape is not None and shape == shape_of(node.output) and reduced_axes(node) else None
