"""Finds the chains of nodes that can pass int8 tensors to each other: convolutions, and the light ops between them.

An int8 Conv reads and writes int8. Each tensor that it shares with a float node must be converted, which takes time.
"""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple

from graphmill.engine.compress.layers import Layer
from graphmill.engine.ir import Model, Node, Value

_COMPUTING_OPS = "Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool", "Sigmoid", "LeakyRelu"
_SELECTING_OPS = "MaxPool", "Resize", "Split", "Slice", "Reshape", "Transpose"
"""These only select elements of their first input, so they run on the integers directly if the range stays the same."""


class Step(NamedTuple):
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


def find_steps(model: Model, convolutions: Iterable[Layer], *, for_onnxruntime: bool = True) -> list[Step]:
    """Returns the layers' nodes, and the light ops that lie on a way from one of them to another, in running order."""
    layers = {use.node: layer for layer in convolutions for use in layer.products}
    steps, available = [], {node.inputs[0] for node in layers}
    for node in model.graph.all_nodes():
        if node in layers:
            steps.append(Step(node, layers[node], node.inputs[:1], [_result(node)]))
        elif for_onnxruntime and _averages_overlapping_windows(node):
            available.add(node.output)
            continue
        elif node.is_op(*_COMPUTING_OPS) and available.issuperset(node.inputs):
            steps.append(Step(node, None, node.inputs, [_result(node)]))
        elif _only_selects(node) and node.inputs[0] in available:
            steps.append(Step(node, None, node.inputs[:1], node.outputs))
        else:
            continue
        available.update(steps[-1].results)
    useful, wanted = [], set[Value]()
    for step in reversed(steps):
        if step.layer or not wanted.isdisjoint(step.results):
            useful.append(step)
            wanted.update(step.inputs)
    return useful[::-1]


def _averages_overlapping_windows(node: Node) -> bool:
    """ONNX Runtime's int8 kernel takes several times as long for these as its float kernel with both conversions."""
    return node.is_op("AveragePool") and prod(node.attrs["kernel_shape"]) > prod(node.attrs.get("strides", [1]))


def _only_selects(node: Node) -> bool:
    if node.is_op("Resize"):  # its other modes blend elements, and cropping may fill in a constant
        crops = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        return node.attrs.get("mode", "nearest") == "nearest" and not crops
    return node.is_op(*_SELECTING_OPS) and (len(node.outputs) == 1 or node.op == "Split")


def _result(node: Node) -> Value:
    reader = node.output.sole_reader
    clamps = (
        reader is not None and reader.is_op("Relu", "Clip") and all(not v.name or v.const for v in reader.inputs[1:])
    )
    return reader.output if reader and clamps else node.output
