"""Learns that a dim is not empty from the nodes that would fail if it were."""

from graphmill.engine.ir import Node
from graphmill.engine.shapes.dims import Dim, at_least, learn_at_least
from graphmill.engine.shapes.facts import fact_of, shape_of
from graphmill.engine.shapes.operands import dims_operand


def learn_bounds(node: Node) -> None:
    """For a standard node that runs in every run."""
    if node.op == "Pad":
        for dim in shape_of(node.output) or ():
            learn_at_least(dim, 0)
    elif node.op == "Conv":
        for dim in (shape_of(node.output) or ())[2:]:
            learn_at_least(dim, 1 if not node.attrs.get("auto_pad", "").startswith("SAME") else 0)
    elif node.op == "Reshape":
        for dim in (*divisors(node), *_past_the_last_axis(node)):
            learn_at_least(dim, 1)
    elif node.op == "Squeeze":
        shape = shape_of(node.inputs[0]) or ()
        for axis in node.attrs.get("axes") or fact_of(node.input(1)).ints or ():
            learn_at_least(shape[axis] if -len(shape) <= axis < len(shape) else 1, 1)


def divisors(reshape: Node) -> list[Dim]:
    """The output dims beside a -1. None of them can be 0, since the -1 is found by dividing by them."""
    target, shape = dims_operand(reshape, "shape", 1), shape_of(reshape.output)
    if target is None or shape is None or -1 not in target:
        return []
    return [dim for dim, entry in zip(shape, target, strict=False) if entry != -1]


def _past_the_last_axis(reshape: Node) -> list[Dim]:
    """The sizes in a target that cannot be 0, because there is no dim for a 0 to copy."""
    target, source = dims_operand(reshape, "shape", 1), shape_of(reshape.inputs[0])
    if target is None or source is None or reshape.attrs.get("allowzero"):
        return []
    return [entry for entry in target[len(source) :] if at_least(entry, 0)]
