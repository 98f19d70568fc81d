"""Moves a selection or an average before the layers that lead to it, so that those compute only what is kept."""

from typing import NamedTuple

from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.guards import reads_dequantized
from graphmill.engine.rewrite.patterns import op
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import rule
from graphmill.engine.rules.tune.convolutions import own_float_weight
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.shapes import rank_of, shape_of
from graphmill.engine.shapes.dims import Dim
from graphmill.engine.shapes.operands import END, FAR, attribute_of, axis_of, slice_windows

_NORMS = ("LayerNormalization", "RMSNormalization")
_FIRST_AND_LAST = ((0, 1), (-1, FAR))
_FEW_OUTPUTS = 16
"""A Conv with fewer output channels costs less than averaging its input does."""


class _Token(NamedTuple):
    """One place along an axis."""

    axis: int
    """Counted from the end, so that it is the same in operands of a lower rank."""
    length: Dim
    place: int


@rule("Gather", "Slice", dtypes=("float32",))
def select_token_early(node: Node, rewrite: Rewriter) -> Value | None:
    """Computes the last layers for one token alone, where only that one is read, as a classifier reads its first."""
    if not rewrite.target.runtime_can(Capability.CPU_KERNELS) or (token := _selected_token(node)) is None:
        return None
    region = _computed_only_for(node, token, rewrite)
    if not any(member.is_op("MatMul", "Attention") for member in region):
        return None
    narrow = dict[Value, Value]()

    def cut(value: Value) -> Value:
        if value not in narrow:
            narrow[value] = _cut(rewrite, node.op, value, token)
        return narrow[value]

    for member, ports in reversed(region.items()):
        operands = (cut(value) if port in ports else value for port, value in enumerate(member.inputs))
        narrow[member.output] = rewrite.like(member, *operands)
    result = narrow[node.inputs[0]]
    if rank_of(node.output) == rank_of(result):
        return result
    return rewrite.for_opset("Squeeze", result, axes=[_axis_in(result, token)]).output


def _cut(rewrite: Rewriter, op_name: str, value: Value, token: _Token) -> Value:
    """Keeps the axis. A Slice stays one, since it also takes an empty axis."""
    axis, start = _axis_in(value, token), token.place
    if op_name == "Gather":
        return rewrite.op("Gather", value, rewrite.ints([start]), axis=axis)
    return rewrite.for_opset("Slice", value, starts=[start], ends=[start + 1 or END], axes=[axis]).output


def _axis_in(value: Value, token: _Token) -> int:
    return (rank_of(value) or 0) + token.axis


def _selected_token(node: Node) -> _Token | None:
    """Returns the one place that a node takes, from any axis but the last, which holds the features."""
    shape, axis, index = shape_of(node.inputs[0]) or (), None, 0
    if node.op == "Gather" and (indices := node.inputs[1].const) is not None and indices.shape in ((), (1,)):
        axis, index = axis_of(node, len(shape)), indices.numpy().item()
    elif node.op == "Slice" and len(windows := slice_windows(node) or []) == 1:
        window = windows[0]
        if window.step != 1 or not isinstance(window.end, int):
            return None
        if (window.start, min(window.end, FAR)) in _FIRST_AND_LAST:
            axis, index = window.axis, 0 if window.start == 0 else -1
    if axis is None or axis + 1 >= len(shape) or shape[axis] == 1:
        return None
    return _Token(axis - len(shape), shape[axis], index)


def _computed_only_for(selection: Node, token: _Token, rewrite: Rewriter) -> dict[Node, list[int]]:
    """Returns the nodes of whose result only the token is needed, last first, with the inputs that hold it."""
    region, cut_uses, pending = dict[Node, list[int]](), {(selection, 0)}, [selection.inputs[0]]
    while pending:
        value = pending.pop()
        node = value.producer
        if node is None or node in region or node.graph is not selection.graph or not cut_uses.issuperset(value.uses):
            continue
        if ports := _ports_with_token(node, token, rewrite):
            region[node] = ports
            cut_uses.update((node, port) for port in ports)
            pending += [node.inputs[port] for port in ports]
    return region


def _ports_with_token(node: Node, token: _Token, rewrite: Rewriter) -> list[int]:
    """Returns the inputs that have the token's axis, or none unless the node treats each place along it on its own."""
    if node.domain or len(node.outputs) > 1 or reads_dequantized(node):
        return []
    is_norm = node.op in _NORMS and attribute_of(node, "axis", rewrite.model) > _axis_in(node.output, token)
    if is_norm or has_trait(node, Trait.UNARY) or has_trait(node, Trait.BROADCASTING):
        whole = []
    elif node.op == "MatMul" and rank_of(node.inputs[1]) == 2:
        whole = [1]
    elif node.op == "Attention" and token.axis == -2 and len(node.inputs) <= 4:
        if node.attrs.keys() - {"scale", "softcap", "softmax_precision", "q_num_heads", "kv_num_heads"}:
            return []  # a causal mask or a window depends on the query's place
        whole = [1, 2]
    else:
        return []
    shapes = {port: shape_of(value) for port, value in enumerate(node.inputs) if value is not ABSENT}
    lengths = {
        port: None if shape is None else ((1,) * -token.axis + shape)[token.axis]
        for port, shape in shapes.items()
        if port not in whole
    }
    if any(length not in (1, token.length) for length in lengths.values()):
        return []
    return [port for port, length in lengths.items() if length != 1]


@rule(op("AveragePool", "GlobalAveragePool")(op.Conv(...).node("conv")), dtypes=("float32",))
def pool_before_pointwise_conv(rewrite: Rewriter, node: Node, conv: Node) -> Value | None:
    """Averages before a Conv with one tap instead of after it, so that the Conv gets fewer positions."""
    weight, pool = own_float_weight(conv, "Conv"), node.attrs
    if not rewrite.target.runtime_can(Capability.CPU_KERNELS) or weight is None or conv.attrs.get("group", 1) > 1:
        return None
    if {*weight.shape[2:], *conv.attrs.get("strides", ())} != {1} or any(conv.attrs.get("pads", ())):
        return None
    is_padded = any(pool.get("pads", ())) or pool.get("ceil_mode") or pool.get("auto_pad", "").startswith("SAME")
    if is_padded and pool.get("count_include_pad"):
        return None  # the padding would get the Conv's bias
    if weight.shape[0] < _FEW_OUTPUTS or (node.op == "AveragePool" and max(pool.get("strides", [1])) == 1):
        return None
    return rewrite.like(conv, rewrite.like(node, conv.inputs[0]), *conv.inputs[1:])
