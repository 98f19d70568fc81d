"""Replaces the huge negative numbers of attention masks with one that float16 holds."""

import numpy as np

from graphmill.engine.ir import Node, Tensor, Value
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.ops import Trait, ops_with
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.shapes import dtype_of

_HIDDEN = -10_000
"""Its Exp is 0 too, and the sum of a few such masks and a score does not overflow."""
_CARRYING = ops_with(Trait.MOVES_DATA) | {"Add", "Cast", "Max", "Min", "Mul", "ScatterND", "Trilu", "Where"}
_ENDING = ops_with(Trait.COMPARISON, Trait.READS_SHAPE_ONLY)


def soften_masks(rewrite: Rewriter) -> None:
    """Changes each constant that only ever hides elements from a Softmax."""
    for node in list(rewrite.model.graph.all_nodes()):
        rewrite.at(node)
        if node.is_op("ConstantOfShape") and (fill := _softened(node.attrs.get("value"))) and _only_masks(node):
            rewrite.replace(node, [rewrite.like(node, *node.inputs, value=fill)])
        elif node.op in _CARRYING | _ENDING or node.op.endswith("Attention"):
            for port, value in enumerate(list(node.inputs)):
                if (softened := _softened(value.const)) and _only_masks(*value.readers):
                    rewrite.set_input(node, port, rewrite.constant(softened))


def _softened(tensor: Tensor | None) -> Tensor | None:
    if tensor is None or tensor.dtype != "float32":
        return None
    array = tensor.numpy()
    huge = (array < _HIDDEN) & np.isfinite(array)
    return Tensor.of(np.asarray(np.where(huge, _HIDDEN, array), "float32")) if huge.any() else None


def _only_masks(*starts: Node) -> bool:
    """Checks that what these nodes compute reaches a Softmax, and that nothing else sees how large it is."""
    pending, seen, is_mask = list(starts), set(starts), False
    while pending:
        node = pending.pop()
        if node.is_op("Softmax") or node.op.endswith("Attention"):
            is_mask = True
        elif node.op not in _ENDING and not (node.is_op("Cast") and dtype_of(node.output) == "bool"):
            if node.domain or node.op not in _CARRYING | {"ConstantOfShape"} or not all(map(_is_float, node.outputs)):
                return False
            pending += (readers := {reader for value in node.outputs for reader in value.readers} - seen)
            seen |= readers
    return is_mask


def _is_float(value: Value) -> bool:
    return dtype_of(value) in FLOATS
