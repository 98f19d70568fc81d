"""Removes or delays an Expand or ConstantOfShape that comes before an op which broadcasts by itself."""

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import INTEGERS, NATIVE
from graphmill.engine.ops import Trait, sorted_ops_with
from graphmill.engine.rewrite.outline import reads_data_from
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.operand_checks import fits_into
from graphmill.engine.shapes import dtype_of, rank_of, shape_of
from graphmill.engine.shapes.facts import broadcast_shapes


@rule(*sorted_ops_with(Trait.BROADCASTING), when=reads_data_from("Expand", "ConstantOfShape"), min_opset=8)
def remove_expand_before_broadcast(node: Node, rewrite: Rewriter) -> Value | None:
    """Bypasses an Expand or ConstantOfShape before an elementwise op whose other operands give it the same shape."""
    for port, value in enumerate(node.inputs):
        if (filler := value.produced_by("Expand", "ConstantOfShape")) is not None:
            shapes = [shape_of(operand) for operand in node.inputs]
            shapes[port] = shape_of(filler.inputs[0]) if filler.op == "Expand" else ()
            if broadcast_shapes(shapes) == shape_of(node.output) is not None:
                return rewrite.like(node, *node.inputs[:port], _unexpanded(rewrite, filler), *node.inputs[port + 1 :])
    return None


def _unexpanded(rewrite: Rewriter, filler: Node) -> Value:
    if filler.op == "Expand":
        return filler.inputs[0]
    fill = filler.attrs["value"].numpy() if "value" in filler.attrs else np.zeros(1, "float32")
    return rewrite.constant(fill.reshape(()))


@rule(*sorted_ops_with(Trait.UNARY, Trait.BROADCASTING), when=reads_data_from("Expand"), min_opset=8)
def expand_last(node: Node, rewrite: Rewriter) -> Value | None:
    """Moves an elementwise op before an Expand, where it has fewer elements to compute."""
    expands, dtype = [value.produced_by("Expand") for value in node.inputs], dtype_of(node.output)
    first = next(filter(None, expands), None)
    if first is None or all(value.const is not None for value in first.inputs):
        return None  # an Expand of constants was too large to fold
    if dtype not in (*NATIVE, dtype_of(first.output)):
        return None  # a Cast may give a type that Expand does not take
    if node.op in ("Div", "Mod") and dtype in INTEGERS:
        return None  # a divisor of 0 does no harm while the expanded tensor is empty
    operands = []
    for value, expand in zip(node.inputs, expands, strict=True):
        if expand is not None and expand.inputs[1] is first.inputs[1] and _has_no_other_reader(value, node):
            operands.append(expand.inputs[0])
        elif not value.name or fits_into(value, first.inputs[0]):
            operands.append(value)
        else:
            return None
    return rewrite.like(first, rewrite.like(node, *operands), first.inputs[1])


def _has_no_other_reader(expanded: Value, node: Node) -> bool:
    """A Where whose condition is the node's result does not count as a reader, because it moves next."""
    readers, where = [node], node.output.sole_reader
    if where is not None and where.is_op("Where") and all(v is expanded or rank_of(v) == 0 for v in where.inputs[1:]):
        readers += [where] if where.inputs[0] is node.output else []
    return len(expanded.uses) <= len(node.inputs) + 1 and all(reader in readers for reader, _ in expanded.uses)
