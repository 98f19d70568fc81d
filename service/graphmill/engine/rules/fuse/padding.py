"""Folds a Pad into the Conv, pool or Pad that follows it."""

from math import copysign, inf

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.patterns import Var, op, scalar_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.shapes import dtype_of, shape_of
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.operands import pad_amounts

_pad = op.Pad(Var("x"), ..., mode="constant").node("pad")


@rule(op("Conv", "AveragePool", "MaxPool")(_pad.shared(), ..., auto_pad=lambda mode: mode in ("NOTSET", "VALID")))
def fold_pad_into_window(rewrite: Rewriter, node: Node, pad: Node, x: Value) -> Value | None:
    """Folds a Pad into the padding of the next Conv or pool, where that gives the same result."""
    if (found := _amounts_and_fill(pad)) is None:
        return None
    before, after, fill = found
    added = before[2:] + after[2:]
    own = node.attrs.get("pads", [0] * len(added))
    if any(before[:2] + after[:2]) or len(own) != len(added) or not _pads_with(node, fill, x):
        return None
    pads = [first + second for first, second in zip(own, added, strict=True)]
    if node.op != "Conv" and not _pool_can_pad(node, pads, x):
        return None
    counted = {"count_include_pad": 1} if node.op == "AveragePool" else {}
    return rewrite.like(node, x, *node.inputs[1:], pads=pads, auto_pad=None, **counted)


def _pads_with(node: Node, fill: float, x: Value) -> bool:
    """Tells whether a Conv or pool treats its own padding as if it held `fill`."""
    if node.op == "MaxPool":  # its own padding is never the maximum
        source = x.producer
        wraps = x.produced_by("Abs") and dtype_of(x) not in FLOATS  # the Abs of the lowest integer is negative
        never_negative = source is not None and has_trait(source, Trait.NEVER_NEGATIVE) and not wraps
        return fill == -inf or (fill <= 0 and never_negative)
    counts_padding = node.op == "Conv" or node.attrs.get("count_include_pad") or not any(node.attrs.get("pads", ()))
    return fill == 0 and bool(counts_padding)


def _pool_can_pad(pool: Node, pads: list[int], x: Value) -> bool:
    """Tells whether every window would hold some of the input, and would start where it did."""
    if (shape := shape_of(x)) is None or not all(at_least(dim, 1) for dim in shape[2:]):
        return False  # a pool refuses an empty input, which the Pad would have filled
    plain = len(pool.outputs) == 1 and not pool.attrs.get("ceil_mode") and set(pool.attrs.get("dilations", ())) <= {1}
    return plain and all(amount < size for amount, size in zip(pads, pool.attrs["kernel_shape"] * 2, strict=False))


@rule(op.Pad(_pad, ..., mode="constant"))
def merge_pads(rewrite: Rewriter, node: Node, pad: Node, x: Value) -> Value | None:
    """Merges two Pads that add the same constant."""
    first, second = _amounts_and_fill(pad), _amounts_and_fill(node)
    if first is None or second is None or len(first[0]) != len(second[0]):
        return None
    if first[2] != second[2] or copysign(1, first[2]) != copysign(1, second[2]):
        return None
    pads = [a + b for a, b in zip(first[0] + first[1], second[0] + second[1], strict=True)]
    return rewrite.for_opset(node, x, ABSENT, node.input(2), pads=pads).output


def _amounts_and_fill(pad: Node) -> tuple[list[int], list[int], float] | None:
    """Returns how much a Pad adds before and after each axis, and its constant. Returns None if it may crop."""
    pairs = pad_amounts(pad)
    amounts = [(a, b) for a, b in pairs or () if isinstance(a, int) and isinstance(b, int) and min(a, b) >= 0]
    fill = pad.attrs.get("value", 0) if pad.input(2) is ABSENT else scalar_of(pad.inputs[2])
    if pairs is None or len(amounts) < len(pairs) or fill is None:
        return None
    return [before for before, _ in amounts], [after for _, after in amounts], fill
