"""MatMul and Gemm, with the Add, Transpose and Reshape nodes around them."""

import numpy as np

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.weights import has_plain_bias, readable
from graphmill.engine.rules.matching import both_ways, fits_into, is_dequantized, sole_producer
from graphmill.engine.rules.simplify.views import VIEWS
from graphmill.engine.shapes import dtype_of, rank_of, shape_of
from graphmill.engine.shapes.operands import permutation

_GEMM_TYPES = ("float16", "float32", "float64")
"""Gemm is legal on integers too, but runtimes have no kernel for that."""


@rule("Add")
def fuse_matmul_add(node: Node, rewrite: Rewriter) -> Value | None:
    """A product of two float matrices plus a bias is a Gemm."""
    for product, bias in both_ways(node):
        layer = sole_producer(product, "MatMul", "Gemm")
        if layer is not None and layer.input(2) is ABSENT and _suits_gemm(layer) and fits_into(bias, product):
            return rewrite.op("Gemm", *layer.inputs[:2], bias, **layer.attrs | {"beta": None})
    return None


@rule("MatMul", "Gemm")
def fold_transpose_into_gemm(node: Node, rewrite: Rewriter) -> Value | None:
    """A Gemm transposes its operands itself, and a product of two transposed matrices becomes one."""
    flips = [value.produced_by("Transpose") for value in node.inputs[:2]]
    if not any(flips) or not _suits_gemm(node) or (node.op == "MatMul" and rewrite.opset < 11):
        return None
    inputs, attrs = list(node.inputs), dict(node.attrs)
    for port, (flip, flag) in enumerate(zip(flips, ("transA", "transB"), strict=True)):
        if flip is not None and permutation(flip) == [1, 0] and not is_dequantized(flip.inputs[0]):
            inputs[port], attrs[flag] = flip.inputs[0], int(not attrs.get(flag))
    return None if inputs == node.inputs else rewrite.op("Gemm", *inputs, **attrs)


@rule("Reshape", "Unsqueeze")
def remove_reshapes_around_gemm(node: Node, rewrite: Rewriter) -> Value | None:
    """Flattening to a matrix, a Gemm and restoring the leading dims is a MatMul and an Add."""
    layer = sole_producer(node.inputs[0], "Gemm", "MatMul")
    flat = None if layer is None else layer.inputs[0].produced_by(*VIEWS)
    if layer is None or flat is None or not _suits_gemm(layer) or not has_plain_bias(layer):
        return None
    data, weight, attrs = flat.inputs[0], layer.inputs[1], layer.attrs
    before, rows, product, after = (shape_of(value) or () for value in (data, flat.output, layer.output, node.output))
    if len(before) < 3 or before[-1] != rows[-1] or after != (*before[:-1], product[-1]) or is_dequantized(data):
        return None
    if attrs.get("transA") or attrs.get("alpha", 1) != 1 or attrs.get("beta", 1) != 1:
        return None
    if attrs.get("transB"):
        if (const := readable(rewrite, weight)) is None:
            return None
        weight = rewrite.constant(np.ascontiguousarray(const.numpy().T))
    result = rewrite.op("MatMul", data, weight)
    return result if layer.input(2) is ABSENT else rewrite.op("Add", result, layer.inputs[2])


def _suits_gemm(layer: Node) -> bool:
    matrices = all(rank_of(value) == 2 and not is_dequantized(value) for value in layer.inputs[:2])
    return matrices and dtype_of(layer.output) in _GEMM_TYPES
