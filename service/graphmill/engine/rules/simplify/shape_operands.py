"""Turns operands that are computed from shapes into constants, while the dims stay dynamic."""

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ops.effects import Effect, effect_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import is_integer_divisor
from graphmill.engine.shapes import Dim, dtype_of, fact_of, shape_of
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.operands import END, slice_windows


@rule("*")
def fold_shapes(node: Node, rewrite: Rewriter) -> list[Value | None] | bool | None:
    """Replaces arithmetic on shapes by its result, where that is the same at every size of the dynamic dims."""
    if len(node.outputs) == 1 and fact_of(node.output).entries is None:
        return None
    known = [value for value in node.outputs if value.uses and value.const is None and fact_of(value).ints is not None]
    known = [value for value in known if not (0 in (fact_of(value).entries or ()) and is_integer_divisor(value))]
    if not known or effect_of(node, rewrite.model) is not Effect.PURE:
        return None
    constants = {}
    for value in known:
        fact = fact_of(value)
        constants[value] = rewrite.constant(np.array(fact.grid(), fact.dtype))
    if all(value in constants or not value.uses for value in node.outputs):
        return [constants.get(value) for value in node.outputs]
    for value, constant in constants.items():
        rewrite.replace_value(value, constant)
    return True


@rule("Expand")
def fold_expand_target(node: Node, rewrite: Rewriter) -> bool | None:
    """Gives an Expand a constant target, with 1 for each dynamic dim that its input already has."""
    source, shape = shape_of(node.inputs[0]), shape_of(node.output)
    if node.inputs[1].const is not None or source is None or shape is None or len(source) > len(shape):
        return None
    aligned = (1,) * (len(shape) - len(source)) + source
    target = [
        dim if isinstance(dim, int) else 1 if dim == had else None for dim, had in zip(shape, aligned, strict=True)
    ]
    if None in target:
        return None
    rewrite.set_input(node, 1, rewrite.constant(np.array(target, "int64")))
    return True


@rule("Slice", min_opset=10)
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


@rule("Gather", min_opset=11)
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
