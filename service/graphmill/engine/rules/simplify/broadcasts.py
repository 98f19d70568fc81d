"""Expand and ConstantOfShape before ops that broadcast by themselves."""

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import NATIVE
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import (
    BROADCASTING,
    UNARY,
    fits_into,
    is_integer_divisor,
    is_shape_arithmetic,
)
from graphmill.engine.shapes import dtype_of, rank_of, shape_of
from graphmill.engine.shapes.facts import broadcast_shapes


@rule(*sorted(BROADCASTING), min_opset=8)
def remove_expand_before_broadcast(node: Node, rewrite: Rewriter) -> Value | None:
    """An elementwise op reads the source of an Expand or ConstantOfShape, if its other operands give it its shape."""
    for port, value in enumerate(node.inputs):
        filler = value.produced_by("Expand", "ConstantOfShape")
        if filler is None or (shape := shape_of(node.output)) is None or is_shape_arithmetic(node.output):
            continue
        shapes = [shape_of(operand) for operand in node.inputs]
        shapes[port] = shape_of(filler.inputs[0]) if filler.op == "Expand" else ()
        if broadcast_shapes(shapes) != shape:
            continue
        source = _unexpanded(rewrite, filler)
        if source.const is not None and is_integer_divisor(value) and not source.const.numpy().all():
            return None
        return rewrite.like(node, *node.inputs[:port], source, *node.inputs[port + 1 :])
    return None


def _unexpanded(rewrite: Rewriter, filler: Node) -> Value:
    if filler.op == "Expand":
        return filler.inputs[0]
    fill = filler.attrs["value"].numpy() if "value" in filler.attrs else np.zeros(1, "float32")
    return rewrite.constant(fill.reshape(()))


@rule(*sorted(UNARY | BROADCASTING), min_opset=8)
def expand_last(node: Node, rewrite: Rewriter) -> Value | None:
    """Elementwise work on an expanded tensor is done before the Expand, on fewer elements."""
    expands = [value.produced_by("Expand") for value in node.inputs]
    first = next(filter(None, expands), None)
    if first is None or is_shape_arithmetic(node.output) or any(map(is_integer_divisor, node.inputs)):
        return None
    if all(value.const is not None for value in first.inputs):
        return None  # it was too large to fold
    if dtype_of(node.output) not in (*NATIVE, dtype_of(first.output)):
        return None  # after a Cast, it may be a type that Expand does not take
    operands = []
    for value, expand in zip(node.inputs, expands, strict=True):
        if expand is not None and expand.inputs[1] is first.inputs[1] and _goes_with(value, node):
            operands.append(expand.inputs[0])
        elif not value.name or fits_into(value, first.inputs[0]):
            operands.append(value)
        else:
            return None
    return rewrite.like(first, rewrite.like(node, *operands), first.inputs[1])


def _goes_with(expanded: Value, node: Node) -> bool:
    """Whether nothing else needs it, but for a Where that this node makes the condition of, which moves next."""
    later = node.output.sole_reader
    selects = later is not None and later.is_op("Where") and later.inputs[0] is node.output
    follows = selects and later is not None and all(v is expanded or rank_of(v) == 0 for v in later.inputs[1:])
    return len(expanded.uses) <= len(node.inputs) + 1 and all(
        reader is node or (follows and reader is later) for reader, _ in expanded.uses
    )
