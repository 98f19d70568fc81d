"""Gives convolutions the shapes for which a runtime has kernels on blocks of channels."""

from math import prod

import numpy as np

from graphmill.engine.ir import Graph, Node, Tensor, Value
from graphmill.engine.ops import Trait, has_trait
from graphmill.engine.rewrite.guards import reads_dequantized
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rewrite.rule import graph_pass, rule
from graphmill.engine.rules.fuse.weights import changeable
from graphmill.engine.rules.operand_checks import is_shared_weight
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.shapes import dtype_of, rank_of

BLOCK, _ALIGNMENT = 16, 4
"""The widest block of channels, and the number that the input channels must be a multiple of."""
_LONG_KERNEL = 128
"""From this length on, a filter bank on one channel pays for reordering its output."""
_PER_AXIS: tuple[str, ...] = ("kernel_shape", "strides", "dilations")
_ACTIVATIONS = ("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Clip")
"""The runtime computes these within the Conv before them."""


@rule("Conv")
def pad_input_channels(node: Node, rewrite: Rewriter) -> Value | None:
    """Adds a few channels of zeros to the input of a Conv, where their number keeps it from the faster kernels."""
    if (
        not rewrite.target.runtime_can(Capability.CPU_KERNELS)
        or rewrite.spec.compress
        or node.attrs.get("group", 1) > 1
    ):
        return None
    if (weight := own_float_weight(node, "Conv")) is None or len(weight.shape) > 4:
        return None
    outputs, inputs, *kernel = weight.shape
    if inputs % _ALIGNMENT == 0 or not _fills_blocks(inputs) or not _fills_blocks(outputs):
        return None
    if prod(kernel) == 1 or inputs * prod(kernel) < outputs or changeable(rewrite, node.inputs[1]) is None:
        return None
    added = [0, -inputs % _ALIGNMENT, *[0] * len(kernel)]
    x = rewrite.for_opset("Pad", node.inputs[0], pads=[0] * len(added) + added).output
    wider = rewrite.constant(np.pad(weight.numpy(), [(0, count) for count in added]))
    return rewrite.like(node, x, wider, *node.inputs[2:])


def _fills_blocks(channels: int) -> bool:
    return -channels % BLOCK <= channels // 8


@graph_pass()
def convolve_in_two_dims(graph: Graph, rewrite: Rewriter) -> int:
    """Writes 1-D Convs, and the elementwise ops between them, with a height of 1, which runs on faster kernels."""
    if not rewrite.target.runtime_can(Capability.CPU_KERNELS) or rewrite.opset < 7:
        return 0
    convs = {node for node in graph.nodes if _suits_blocks(node)}
    if not any(map(_gains_alone, convs)):
        return 0
    between, with_height, count = _leading_to(convs, graph), dict[Value, Value](), 0
    for node in list(graph.nodes):
        follows = any(value in with_height for value in node.inputs)
        if node in convs and (follows or _gains_alone(node)):
            count += 1
        elif not follows or not (node in between or _ends_conv(node, with_height)):
            continue
        rewrite.at(node)
        result = _with_height(node, rewrite, with_height)
        flat = rewrite.for_opset("Squeeze", result, axes=[2]).output
        rewrite.replace(node, [flat])
        with_height[flat] = result
    return count


def own_float_weight(node: Node, op: str) -> Tensor | None:
    """Returns the weight of a layer of this op, if it is float32 and not shared, and if any bias is constant too."""
    weight = node.inputs[1].const if node.is_op(op) else None
    if weight is None or weight.dtype != "float32" or is_shared_weight(node.inputs[1]) or reads_dequantized(node):
        return None
    return None if any(bias.const is None for bias in node.inputs[2:]) else weight


def _suits_blocks(node: Node) -> bool:
    """Checks for a 1-D Conv whose channels fill the blocks well."""
    if (weight := own_float_weight(node, "Conv")) is None or len(weight.shape) != 3:
        return False
    (outputs, inputs, size), groups = weight.shape, node.attrs.get("group", 1)
    if groups > 1:
        return inputs == 1 and outputs == groups and groups % BLOCK == 0
    is_filter_bank = inputs == 1 and size >= _LONG_KERNEL
    return _fills_blocks(outputs) and (is_filter_bank or (inputs >= BLOCK and inputs % _ALIGNMENT == 0))


def _gains_alone(conv: Node) -> bool:
    """The 1-D kernel copies each window of the input, and the 2-D one reorders its input and its output instead."""
    weight = conv.inputs[1].const
    assert weight is not None
    outputs, inputs, size = weight.shape
    return size > 1 and (inputs == 1 or inputs * size >= outputs)


def _leading_to(convs: set[Node], graph: Graph) -> set[Node]:
    """Returns the elementwise nodes whose result reaches one of the Convs through other such nodes."""
    found = set[Node]()
    for node in reversed(list(graph.nodes)):
        if _is_elementwise(node) and any(reader in convs or reader in found for reader in node.output.readers):
            found.add(node)
    return found


def _is_elementwise(node: Node) -> bool:
    if not (has_trait(node, Trait.UNARY) or has_trait(node, Trait.BROADCASTING)) or len(node.outputs) != 1:
        return False
    ranks_known = all(rank_of(value) is not None for value in node.inputs if value.name)
    return ranks_known and rank_of(node.output) == 3 and dtype_of(node.output) == "float32"


def _ends_conv(node: Node, with_height: dict[Value, Value]) -> bool:
    source = with_height.get(node.inputs[0])
    return node.is_op(*_ACTIVATIONS) and source is not None and source.produced_by("Conv") is not None


def _with_height(node: Node, rewrite: Rewriter, with_height: dict[Value, Value]) -> Value:
    def operand(value: Value) -> Value:
        if value in with_height or (rank := rank_of(value) or 0) < 2:  # a vector lies along the last axis either way
            return with_height.get(value, value)
        return rewrite.for_opset("Unsqueeze", value, axes=[rank - 1]).output

    if node.op != "Conv":
        return rewrite.like(node, *map(operand, node.inputs))
    x, weight, *bias = node.inputs
    attrs = {name: [1, *node.attrs[name]] for name in _PER_AXIS if name in node.attrs}
    if pads := node.attrs.get("pads"):
        attrs["pads"] = [0, pads[0], 0, pads[1]]
    tall = with_height.get(x) or rewrite.for_opset("Unsqueeze", x, axes=[2]).output
    return rewrite.like(node, tall, operand(weight), *bias, **attrs)
