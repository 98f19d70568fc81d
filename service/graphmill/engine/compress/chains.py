"""Finds the chains of nodes that can pass int8 tensors to each other: convolutions, and the light ops between them.

An int8 Conv reads and writes int8. Each tensor that it shares with a float node must be converted, which takes time.
"""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import NamedTuple

from graphmill.engine.compress.layers import Layer
from graphmill.engine.ir import Model, Node, Value

_COMPUTING_OPS = "Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu"
_SELECTING_OPS = "MaxPool", "Resize", "Split", "Slice", "Reshape", "Transpose"
"""These only select elements of their first input, so they run on the integers directly if the range stays the same."""


class ChainNode(NamedTuple):
    """A node that can run in int8."""

    node: Node
    layer: Layer | None
    """None for a light op."""
    inputs: Sequence[Value]
    results: Sequence[Value]
    """The node's outputs or, if a Relu or a Clip follows, that one's, since rounding to the range does its work too."""

    @property
    def tensors(self) -> list[Value]:
        return [*self.inputs, *self.results]

    @property
    def keeps_range(self) -> bool:
        return self.node.op in _SELECTING_OPS


def chain_node(node: Node, layer: Layer) -> ChainNode:
    return ChainNode(node, layer, node.inputs[:1], [_result(node)])


def rounded_activations(layer: Layer) -> list[Value]:
    """Returns the tensors that need calibrated ranges if the layer is to run on integers."""
    if layer.is_conv:
        return [value for use in layer.products for value in chain_node(use.node, layer).tensors]
    return [use.node.inputs[0] for use in layer.products]


def find_chains(model: Model, convolutions: Iterable[Layer], stays_float: Callable[[Node], bool]) -> list[ChainNode]:
    """Returns the layers' nodes, and the light ops that lie on a way from one of them to another, in running order."""
    layers = {use.node: layer for layer in convolutions for use in layer.products}
    members, available = [], {node.inputs[0] for node in layers}
    for node in model.graph.all_nodes():
        if node in layers:
            members.append(chain_node(node, layers[node]))
        elif stays_float(node):
            available.update(node.outputs)
            continue
        elif node.is_op(*_COMPUTING_OPS) and available.issuperset(node.inputs):
            members.append(ChainNode(node, None, node.inputs, [_result(node)]))
        elif _only_selects(node) and node.inputs[0] in available:
            members.append(ChainNode(node, None, node.inputs[:1], node.outputs))
        else:
            continue
        available.update(members[-1].results)
    useful, wanted = [], set[Value]()
    for member in reversed(members):
        if member.layer or not wanted.isdisjoint(member.results):
            useful.append(member)
            wanted.update(member.inputs)
    return useful[::-1]


def averages_overlapping_windows(node: Node) -> bool:
    """ONNX Runtime's int8 kernel takes several times as long for these as its float kernel with both conversions."""
    return node.is_op("AveragePool") and prod(node.attrs["kernel_shape"]) > prod(node.attrs.get("strides", [1]))


def _only_selects(node: Node) -> bool:
    if node.is_op("Resize"):  # its other modes blend elements, and cropping may fill in a constant
        crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return node.attrs.get("mode", "nearest") == "nearest" and not crops
    return (
        node.is_op(*_SELECTING_OPS)
        and (len(node.outputs) == 1 or node.op == "Split")
        and all(v.uses for v in node.outputs)
    )


def _result(node: Node) -> Value:
    reader = node.output.sole_reader
    clamps = (
        reader is not None and reader.is_op("Relu", "Clip") and all(not v.name or v.const for v in reader.inputs[1:])
    )
    return reader.output if reader and clamps else node.output
