"""Lowers the ops that compute on quantized numbers to their float ops."""

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import MICROSOFT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.lower.terms import Site, Term, formula, require
from graphmill.engine.shapes import rank_of
from graphmill.engine.shapes.dims import product
from graphmill.engine.shapes.facts import fact_of
from graphmill.engine.targets import Cause

_CONTRIB = ("Add", "AveragePool", "Concat", "GlobalAveragePool", "LeakyRelu", "Mul", "Sigmoid")
_EXACT_IN_FLOAT32 = 2**24


@rule("QLinearConv", "QLinearMatMul", f"{MICROSOFT}.QGemm", *(f"{MICROSOFT}.QLinear{op}" for op in _CONTRIB))
def split_integer_op(node: Node, rewrite: Rewriter) -> Value | None:
    """Replaces an op such as QLinearConv, which the target lacks, with its float op between Q/DQ nodes.

    It runs before the search, so that `quantize_to_int8` is offered the new nodes.
    """
    op, attrs = node.op.removeprefix("QLinear").removeprefix("Q"), dict(node.attrs)
    causes = {obstacle.cause for obstacle in rewrite.target.obstacles(node)}
    if causes - {Cause.DTYPE} != {Cause.OP} or not rewrite.target.has_op(op) or attrs.pop("channels_last", 0):
        return None
    operands, output, bias = _ports(node, op)
    by_channel = [fact_of(scale).shape not in ((), (1,)) for _, scale, _ in operands]
    if by_channel[0] or (any(by_channel) and (rewrite.opset < 13 or rank_of(operands[1][1]) != 1)):
        return None
    if rewrite.opset < 10 or (attrs.get("alpha", 1) != 1 and op == "Gemm"):
        return None
    channels = 0 if op == "Conv" or attrs.get("transB") else -1
    floats = [
        rewrite.op("DequantizeLinear", *operand, axis=channels if is_by_channel else None)
        for operand, is_by_channel in zip(operands, by_channel, strict=True)
    ]
    if bias is not ABSENT:
        scale = (Term(site := Site(node, rewrite), operands[0][1]) * Term(site, operands[1][1])).value
        floats.append(rewrite.op("DequantizeLinear", bias, scale, axis=-1 if by_channel[1] else None))
    result = rewrite.op(op, *floats, **attrs)
    return result if output[0] is ABSENT else rewrite.op("QuantizeLinear", result, *output)


def _ports(node: Node, op: str) -> tuple[list[list[Value]], list[Value], Value]:
    """Returns each operand with its scale and zero point, the scale and zero point of the output, and the bias."""
    if op == "Concat":
        return [node.inputs[port : port + 3] for port in range(2, len(node.inputs), 3)], node.inputs[:2], ABSENT
    ports, end = [*node.inputs, *[ABSENT] * 9], 6 if op in ("Add", "Conv", "Gemm", "MatMul", "Mul") else 3
    operands = [ports[port : port + 3] for port in range(0, end, 3)]
    return (operands, ports[7:9], ports[6]) if op == "Gemm" else (operands, ports[end : end + 2], ports[end + 2])


@formula("ConvInteger", "MatMulInteger")
def lower_integer_product(site: Site, a: Term, b: Term, zero_a: Term | None = None, zero_b: Term | None = None) -> Term:
    """Replaces ConvInteger and MatMulInteger with the float op, if its sums are exact or become floats anyway."""
    is_conv = site.op == "ConvInteger"
    count = product(b.shape[1:]) if is_conv else a.shape[-1]
    is_exact = isinstance(count, int) and count * 255 * 255 <= _EXACT_IN_FLOAT32
    require(is_exact or all(r.is_op("Cast") and Term(site, r.output).is_float for r in site.node.output.readers))
    require(zero_a is None or zero_a.shape in ((), (1,)))
    if zero_b is not None and is_conv and zero_b.rank:
        zero_b = zero_b.unsqueeze(*range(1, b.rank))
    a, b = (x.cast("float32") - z.cast("float32") if z else x.cast("float32") for x, z in ((a, zero_a), (b, zero_b)))
    return a.op(site.op.removesuffix("Integer"), b, **site.node.attrs).cast("int32")
