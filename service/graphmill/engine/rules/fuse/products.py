"""Fuses MatMul and Gemm with the Add, Transpose and Reshape nodes around them."""

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, runs_in, sorted_ops_with
from graphmill.engine.rewrite.patterns import op, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.weights import changeable, has_plain_bias, is_quantized
from graphmill.engine.rules.operand_checks import fits_into
from graphmill.engine.shapes import dtype_of, rank_of, shape_of

a, b, bias = variables("a b bias")
_product = op("MatMul", "Gemm")
_transposed_a, _transposed_b = (op.Transpose(x, perm=[1, 0]).node(f"trans_{x.name}").shared() for x in (a, b))
_flattened = op(*sorted_ops_with(Trait.VIEW))(a, ...).node("view").shared()


@rule(_product(a, b).node("layer") + bias)
def fuse_matmul_add(rewrite: Rewriter, layer: Node, a: Value, b: Value, bias: Value) -> Value | None:
    """Replaces a product of two float matrices plus a bias with Gemm."""
    if not _suits_gemm(layer) or not fits_into(bias, layer.output):
        return None
    return rewrite.op("Gemm", a, b, bias, **layer.attrs | {"beta": None})


@rule(_product(_transposed_a, _transposed_b | b, ...) | _product(a, _transposed_b, ...))
def fold_transpose_into_gemm(
    rewrite: Rewriter, node: Node, a: Value, b: Value, trans_a: Node | None = None, trans_b: Node | None = None
) -> Value | None:
    """Folds a Transpose of either matrix into a Gemm, or into a MatMul, which then becomes a Gemm."""
    if not _suits_gemm(node) or (node.op == "MatMul" and rewrite.opset < 11):
        return None  # before opset 11 a Gemm needs a bias
    folded = {flag: transpose for flag, transpose in (("transA", trans_a), ("transB", trans_b)) if transpose}
    if any(map(is_quantized, folded.values())):
        return None  # the next match may still fold the other Transpose
    flags = {flag: int(not node.attrs.get(flag)) for flag in folded}
    return rewrite.op("Gemm", a, b, node.input(2), **node.attrs | flags)


@rule(op("Reshape", "Unsqueeze")(_product(_flattened, b, ...).node("layer"), ...))
def remove_reshapes_around_gemm(
    rewrite: Rewriter, node: Node, view: Node, layer: Node, a: Value, b: Value
) -> Value | None:
    """Replaces a Gemm with MatMul and Add, where reshapes flatten its input and restore the leading dims after it."""
    if not _suits_gemm(layer) or not has_plain_bias(layer) or is_quantized(view):
        return None
    before, rows, product, after = (shape_of(value) or () for value in (a, view.output, layer.output, node.output))
    if len(before) < 3 or before[-1] != rows[-1] or after != (*before[:-1], product[-1]):
        return None
    if layer.attrs.get("transA") or layer.attrs.get("alpha", 1) != 1 or layer.attrs.get("beta", 1) != 1:
        return None
    if layer.attrs.get("transB"):
        if (weight := changeable(rewrite, b)) is None:
            return None
        b = rewrite.constant(np.ascontiguousarray(weight.numpy().T))
    result = rewrite.op("MatMul", a, b)
    return result if layer.input(2) is ABSENT else rewrite.op("Add", result, layer.inputs[2])


def _suits_gemm(layer: Node) -> bool:
    return rank_of(layer.inputs[0]) == rank_of(layer.inputs[1]) == 2 and runs_in("Gemm", dtype_of(layer.output))
