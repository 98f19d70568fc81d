"""Fuses MatMul and Gemm with the Add, Transpose and Reshape nodes around them."""

import numpy as np

from graphmill.engine.ir import Model, Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, runs_in, sorted_ops_with
from graphmill.engine.rewrite.guards import reads_dequantized
from graphmill.engine.rewrite.patterns import op, variables
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.fuse.affine import MAX_SCALE, WIDE_FLOATS
from graphmill.engine.rules.fuse.scalars import scaled
from graphmill.engine.rules.fuse.weights import changeable, has_plain_bias
from graphmill.engine.rules.operand_checks import fits_into
from graphmill.engine.rules.runtime_patterns import ends_runtime_pattern
from graphmill.engine.rules.sensitivity import exposes_rounding
from graphmill.engine.shapes import dtype_of, rank_of, shape_of
from graphmill.engine.shapes.dims import Dim, key_of

a, b, bias = variables("a b bias")
_product = op("MatMul", "Gemm")
_transposed_a, _transposed_b = (op.Transpose(x, perm=[1, 0]).node(f"trans_{x.name}").shared() for x in (a, b))
_flattened = op(*sorted_ops_with(Trait.VIEW))(a, ...).node("view").shared()


@rule(_product(a, b).node("layer") + bias)
def fuse_matmul_add(rewrite: Rewriter, layer: Node, a: Value, b: Value, bias: Value) -> Value | None:
    """Replaces a product of two float matrices plus a bias with Gemm."""
    if not _suits_gemm(layer) or not (fits_into(bias, layer.output) or _has_declared_shape(bias, layer, rewrite.model)):
        return None
    return rewrite.op("Gemm", a, b, bias, **layer.attrs | {"beta": None})


def _has_declared_shape(bias: Value, layer: Node, model: Model) -> bool:
    """Checks whether the bias has the product's shape if a name that repeats within one input means one size.

    Inference does not rely on that. ONNX Runtime does when it makes this Gemm, which fails if the bias is too large.
    """

    def declared(dim: Dim) -> Dim | str:
        match key_of(dim):
            case ("input", (name, int(axis))):
                shape = next(value.type.shape for value in model.graph.inputs if value.name == name)
                return (shape[axis] if shape else None) or dim
            case ("input", str(name)):
                return name
        return dim

    given, wanted = shape_of(bias), shape_of(layer.output)
    return given is not None and wanted is not None and list(map(declared, given)) == list(map(declared, wanted))


@rule(
    scaled(op.Gemm(a, b, ...).node("layer")),
    op.Gemm(scaled(a).shared().named("operand"), b, ...) | op.Gemm(a, scaled(b).shared().named("operand"), ...),
    dtypes=WIDE_FLOATS,
)
def fold_scale_into_gemm(
    rewrite: Rewriter,
    node: Node,
    a: Value,
    b: Value,
    factor: float,
    layer: Node | None = None,
    operand: Value = ABSENT,
) -> Value | None:
    """Folds a scalar factor before or after a Gemm into its alpha and beta, where no weight can take it."""
    gemm = layer or node
    alpha, beta = gemm.attrs.get("alpha", 1) * factor, gemm.attrs.get("beta", 1) * (factor if layer else 1)
    if changeable(rewrite, b) is not None or reads_dequantized(gemm) or not 1 / MAX_SCALE <= abs(alpha) <= MAX_SCALE:
        return None
    if exposes_rounding(node.output) or (operand.producer is not None and ends_runtime_pattern(operand.producer)):
        return None
    if dtype_of(node.output) == "float64" and any(float(np.float32(number)) != number for number in (alpha, beta)):
        return None  # attributes are float32
    return rewrite.like(gemm, a, b, gemm.input(2), alpha=float(alpha), beta=float(beta))


@rule(_product(_transposed_a, _transposed_b | b, ...) | _product(a, _transposed_b, ...))
def fold_transpose_into_gemm(
    rewrite: Rewriter, node: Node, a: Value, b: Value, trans_a: Node | None = None, trans_b: Node | None = None
) -> Value | None:
    """Folds a Transpose of either matrix into a Gemm, or into a MatMul, which then becomes a Gemm."""
    if not _suits_gemm(node) or (node.op == "MatMul" and rewrite.opset < 11):
        return None  # before opset 11 a Gemm needs a bias
    folded = {flag: transpose for flag, transpose in (("transA", trans_a), ("transB", trans_b)) if transpose}
    if any(map(reads_dequantized, folded.values())):
        return None  # the next match may still fold the other Transpose
    flags = {flag: int(not node.attrs.get(flag)) for flag in folded}
    return rewrite.op("Gemm", a, b, node.input(2), **node.attrs | flags)


@rule(op("Reshape", "Unsqueeze")(_product(_flattened, b, ...).node("layer"), ...))
def remove_reshapes_around_gemm(
    rewrite: Rewriter, node: Node, view: Node, layer: Node, a: Value, b: Value
) -> Value | None:
    """Replaces a Gemm with MatMul and Add, where reshapes flatten its input and restore the leading dims after it."""
    if not _suits_gemm(layer) or not has_plain_bias(layer) or reads_dequantized(view):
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
