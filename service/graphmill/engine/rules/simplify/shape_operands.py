"""Replaces operands that are computed from shapes with constants, while the dims stay dynamic."""

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ops import Effect
from graphmill.engine.ops.effects import effect_of
from graphmill.engine.rewrite.outline import has_computed_input
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.shapes.dims import Dim, at_least
from graphmill.engine.shapes.facts import dtype_of, fact_of, shape_of
from graphmill.engine.shapes.operands import END, slice_windows


@rule("*", when=lambda outline: outline.is_shape_arithmetic and outline.op != "Constant")
def fold_shapes(node: Node, rewrite: Rewriter) -> list[Value | None] | bool:
    """Replaces arithmetic on shapes with its result, if that is the same at every size of the dynamic dims."""
    known = {value: array for value in node.outputs if value.uses and (array := fact_of(value).array()) is not None}
    if not known or effect_of(node, rewrite.model) is not Effect.PURE:
        return False
    constants = {value: rewrite.constant(array) for value, array in known.items()}
    if all(value in constants or not value.uses for value in node.outputs):
        return [constants.get(value) for value in node.outputs]
    for value, constant in constants.items():
        rewrite.replace_value(value, constant)
    return True


@rule("Expand", when=has_computed_input(1))
def fold_expand_target(node: Node, rewrite: Rewriter) -> bool | None:
    """Gives an Expand a constant target, with 1 for each dynamic dim that its input already has."""
    source, shape = shape_of(node.inputs[0]), shape_of(node.output)
    if source is None or shape is None or len(source) > len(shape):
        return None
    pairs = zip(shape, (1,) * (len(shape) - len(source)) + source, strict=True)
    target = [dim if isinstance(dim, int) else 1 if dim == source_dim else None for dim, source_dim in pairs]
    if None in target:
        return None
    rewrite.set_input(node, 1, rewrite.constant(np.array(target, "int64")))
    return True


@rule("Slice", when=has_computed_input(1, 2), min_opset=10)
def fold_slice_bounds(node: Node, rewrite: Rewriter) -> bool | None:
    """Counts a Slice's computed bounds from the end of the axis, where that makes them constant."""
    shape, windows = shape_of(node.inputs[0]), slice_windows(node)
    if shape is None or windows is None or dtype_of(node.inputs[1]) != "int64" or any(w.step < 0 for w in windows):
        return None
    changed = False
    for port, bounds in ((1, [window.start for window in windows]), (2, [window.end for window in windows])):
        fixed = [_from_end(bound, shape[window.axis]) for bound, window in zip(bounds, windows, strict=True)]
        if node.inputs[port].const is None and None not in fixed:
            rewrite.set_input(node, port, rewrite.constant(np.array(fixed, "int64")))
            changed = True
    return changed


def _from_end(bound: Dim, size: Dim) -> int | None:
    if isinstance(bound, int):
        return bound
    if at_least(bound, size):
        return END
    # A computed bound that falls below 0 wraps around, unlike a constant one, which is clamped.
    offset = bound - size
    return offset if isinstance(offset, int) and (offset == -1 or at_least(bound, 0)) else None


@rule("Gather", when=has_computed_input(1), min_opset=11)
def fold_gather_index(node: Node, rewrite: Rewriter) -> bool | None:
    """Counts a Gather's computed indices from the end of the axis, where that makes them constant."""
    shape, indices = shape_of(node.inputs[0]), fact_of(node.inputs[1])
    if shape is None or not indices.entries or indices.ints is not None:
        return None
    size = shape[node.attrs.get("axis", 0)] if -len(shape) <= node.attrs.get("axis", 0) < len(shape) else 0
    fixed = [_from_end(index, size) for index in indices.entries]
    if None in fixed or END in fixed:
        return None
    rewrite.set_input(node, 1, rewrite.constant(np.array(fixed, indices.dtype).reshape(indices.static_shape or ())))
    return True
