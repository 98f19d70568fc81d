"""Merges Transposes with each other, and with the reshapes and reductions next to them."""

from graphmill.engine.ir import Node, Value
from graphmill.engine.rewrite.patterns import op, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.simplify.reductions import REDUCTIONS
from graphmill.engine.rules.simplify.views import VIEWS, reshape_to
from graphmill.engine.shapes.dims import product
from graphmill.engine.shapes.facts import Shape, shape_of
from graphmill.engine.shapes.operands import permutation

_MAX_RANK = 4
"""Runtimes transpose more dims than this on a slow path."""
x, perm, first_perm, axes = variables("x perm first_perm axes")


def transposed(rewrite: Rewriter, value: Value, perm: list[int]) -> Value:
    """Returns the value transposed. If a Transpose made the value, the two merge into one, or into none."""
    inner = value.produced_by("Transpose")
    if inner is not None and (earlier := permutation(inner)) is not None:
        value, perm = inner.inputs[0], [earlier[axis] for axis in perm]
    return value if perm == sorted(perm) else rewrite.op("Transpose", value, perm=perm)


def inverse(perm: list[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


@rule(op.Transpose(op.Transpose(x, perm=first_perm).shared(), perm=perm))
def merge_transposes(rewrite: Rewriter, node: Node, first_perm: list[int], perm: list[int]) -> Value | None:
    """Replaces two Transposes in a row with one, or with none."""
    return transposed(rewrite, node.inputs[0], perm) if len(first_perm) == len(perm) else None


@rule(op(*VIEWS)(op.Transpose(op(*VIEWS)(x, ...).shared().named("reshaped"), perm=perm), ...))
def merge_reshapes_around_transpose(
    rewrite: Rewriter, node: Node, x: Value, reshaped: Value, perm: list[int]
) -> Value | None:
    """Merges the reshapes on both sides of a Transpose, if one of them only joins or splits dims."""
    source, before, after, target = map(shape_of, (x, reshaped, node.inputs[0], node.output))
    if source is None or before is None or after is None or target is None:
        return None
    limit, is_unshared = max(len(perm), _MAX_RANK), reshaped.sole_reader is not None
    if len(source) <= limit and (groups := _axis_groups(source, before)) is not None:
        moved = transposed(rewrite, x, [axis for index in perm for axis in groups[index]])
        if (is_unshared or shape_of(moved) == target) and (result := reshape_to(rewrite, moved, target)) is not None:
            return result
    if is_unshared and len(target) <= limit and (groups := _axis_groups(target, after)) is not None:
        order = [axis for index in inverse(perm) for axis in groups[index]]
        if (result := reshape_to(rewrite, x, [target[axis] for axis in order])) is not None:
            return transposed(rewrite, result, inverse(order))
    return None


def _axis_groups(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """Returns, for each dim of `coarse`, the neighbouring axes of `fine` whose product it is."""
    groups: list[list[int]] = []
    axis = 0
    for dim in coarse:
        groups.append([])
        while product(fine[member] for member in groups[-1]) != dim:
            if axis == len(fine):
                return None
            groups[-1].append(axis)
            axis += 1
    if not groups or any(dim != 1 for dim in fine[axis:]):
        return None
    groups[-1].extend(range(axis, len(fine)))
    return groups


@rule(op(*REDUCTIONS)(op.Transpose(x, perm=perm).shared(), keepdims=0, axes=axes))
def reduce_before_transpose(rewrite: Rewriter, node: Node, x: Value, perm: list[int], axes: list[int]) -> Value | None:
    """Bypasses a Transpose before a reduction, if it moves only the last axes and the reduction removes those."""
    kept = [source for axis, source in enumerate(perm) if axis not in axes]
    if not perm or kept != list(range(len(kept))):
        return None
    return rewrite.for_opset(node, x, axes=list(range(len(kept), len(perm)))).output
