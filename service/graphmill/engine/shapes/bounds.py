"""Proves lower bounds of dims from the nodes that would fail if the dims were smaller."""

from graphmill.engine.ir import Node
from graphmill.engine.shapes.dims import Dim, at_least, learn_at_least
from graphmill.engine.shapes.facts import shape_of
from graphmill.engine.shapes.operands import dims_operand, ints_operand

BOUNDING_OPS = frozenset({"Conv", "Pad", "Reshape", "Squeeze"})
"""The ops that `learn_bounds` has a case for."""


def learn_bounds(node: Node) -> None:
    """Records the bounds that a standard node proves. The node must be one that runs in every run."""
    if node.op == "Pad":
        for dim in shape_of(node.output) or ():
            learn_at_least(dim, 0)
    elif node.op == "Conv":
        for dim in (shape_of(node.output) or ())[2:]:
            learn_at_least(dim, 1 if not node.attrs.get("auto_pad", "").startswith("SAME") else 0)
    elif node.op == "Reshape":
        for dim in (*divisors(node), *_sizes_past_input_rank(node)):
            learn_at_least(dim, 1)
    elif node.op == "Squeeze":
        shape = shape_of(node.inputs[0]) or ()
        for axis in ints_operand(node, "axes") or ():
            learn_at_least(shape[axis] if -len(shape) <= axis < len(shape) else 1, 1)


def divisors(reshape: Node) -> list[Dim]:
    """Returns a Reshape's output dims other than the -1. The -1 is found by dividing by them, so they are not 0."""
    target, shape = dims_operand(reshape, "shape"), shape_of(reshape.output)
    if target is None or shape is None or -1 not in target:
        return []
    return [dim for dim, entry in zip(shape, target, strict=False) if entry != -1]


def _sizes_past_input_rank(reshape: Node) -> list[Dim]:
    """Returns the target sizes past the input's rank. They are not 0, because a 0 would have no dim to copy."""
    target, source = dims_operand(reshape, "shape"), shape_of(reshape.inputs[0])
    if target is None or source is None or reshape.attrs.get("allowzero"):
        return []
    return [entry for entry in target[len(source) :] if at_least(entry, 0)]
