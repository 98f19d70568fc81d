"""Folds Pad into the Conv, pool or Pad that follows it."""

from math import inf

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.matching import is_dequantized, scalar_of, sole_producer
from graphmill.engine.shapes import dtype_of, shape_of
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.operands import pad_amounts

Amounts = list[tuple[int, int]]
_NEVER_NEGATIVE = ("Abs", "Relu", "Sigmoid")


@rule("Conv", "AveragePool", "MaxPool")
def fold_pad_into_window(node: Node, rewrite: Rewriter) -> Value | None:
    """A Pad before a Conv or a pool becomes that op's own padding, where the two fill alike."""
    pad = node.inputs[0].produced_by("Pad")
    if pad is None or (found := _constant_padding(pad)) is None or is_dequantized(pad.inputs[0]):
        return None
    amounts, fill = found
    if amounts[:2] != [(0, 0)] * 2 or node.attrs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None
    added = _flat(amounts[2:])
    own = node.attrs.get("pads", [0] * len(added))
    pads = [first + second for first, second in zip(own, added, strict=False)]
    if len(own) != len(added) or not _fills_alike(node, pad, fill):
        return None
    if node.op != "Conv" and not _pool_can_pad(node, pads):
        return None
    shape = shape_of(pad.inputs[0])
    if node.op != "Conv" and (shape is None or not all(at_least(dim, 1) for dim in shape[2:])):
        return None  # a pool refuses an empty input, which the Pad would have filled
    counted = {"count_include_pad": 1} if node.op == "AveragePool" else {}
    return rewrite.like(node, pad.inputs[0], *node.inputs[1:], pads=pads, auto_pad=None, **counted)


def _fills_alike(node: Node, pad: Node, fill: float) -> bool:
    if node.op == "MaxPool":  # its own padding never wins
        source = pad.inputs[0].produced_by(*_NEVER_NEGATIVE)
        wraps = source is not None and source.op == "Abs" and dtype_of(source.output) not in FLOATS
        return fill == -inf or (fill <= 0 and source is not None and not wraps)
    return fill == 0 and bool(
        node.op == "Conv" or node.attrs.get("count_include_pad") or not any(node.attrs.get("pads", ()))
    )


def _pool_can_pad(pool: Node, pads: list[int]) -> bool:
    """Every window must hold some input, and must start where it did."""
    plain = len(pool.outputs) == 1 and not pool.attrs.get("ceil_mode") and set(pool.attrs.get("dilations", ())) <= {1}
    return plain and all(amount < size for amount, size in zip(pads, pool.attrs["kernel_shape"] * 2, strict=False))


@rule("Pad")
def merge_pads(node: Node, rewrite: Rewriter) -> Value | None:
    """Two Pads that add the same constant are one."""
    inner = sole_producer(node.inputs[0], "Pad")
    if inner is None or (first := _constant_padding(inner)) is None or (second := _constant_padding(node)) is None:
        return None
    if repr(float(first[1])) != repr(float(second[1])) or first[1] != second[1] or len(first[0]) != len(second[0]):
        return None
    pads = [a + b for a, b in zip(_flat(first[0]), _flat(second[0]), strict=True)]
    if rewrite.opset < 11:
        return rewrite.like(node, inner.inputs[0], pads=pads)
    return rewrite.like(node, inner.inputs[0], rewrite.ints(pads), node.input(2))


def _constant_padding(pad: Node) -> tuple[Amounts, float] | None:
    """The amounts and the fill of a Pad that crops nothing."""
    pairs = pad_amounts(pad) if pad.attrs.get("mode", "constant") == "constant" else None
    amounts = [(a, b) for a, b in pairs or () if isinstance(a, int) and isinstance(b, int) and min(a, b) >= 0]
    fill = pad.attrs.get("value", 0) if pad.input(2) is ABSENT else scalar_of(pad.inputs[2])
    return None if pairs is None or len(amounts) < len(pairs) or fill is None else (amounts, fill)


def _flat(amounts: Amounts) -> list[int]:
    return [pair[side] for side in (0, 1) for pair in amounts]
