"""Finds the chains of nodes that can pass int8 tensors to each other: convolutions, and the light ops between them.

An int8 Conv reads and writes int8. Each tensor that it shares with a float node must be converted, which takes time.
"""

from collections.abc import Iterable
from typing import NamedTuple

from graphmill.engine.compress.layers import Layer
from graphmill.engine.ir import Model, Node, Value

KEEPS_RANGE = ("MaxPool",)
"""These only select elements, so they run on the integers directly if their input and output have the same range."""
_LIGHT_OPS = (*KEEPS_RANGE, "Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool")


class Step(NamedTuple):
    """A node that can run in int8."""

    node: Node
    layer: Layer | None
    """None for a light op."""
    inputs: list[Value]
    result: Value
    """The node's output or, if a Relu or a Clip follows, that one's, since rounding to the range does its work too."""

    @property
    def tensors(self) -> list[Value]:
        return [*self.inputs, self.result]


def find_steps(model: Model, convolutions: Iterable[Layer]) -> list[Step]:
    """Returns the layers' nodes, and the light ops that lie on a way from one of them to another, in running order."""
    layers = {use.node: layer for layer in convolutions for use in layer.products}
    steps, available = [], {node.inputs[0] for node in layers}
    for node in model.graph.all_nodes():
        if node in layers:
            steps.append(Step(node, layers[node], node.inputs[:1], _result(node)))
        elif node.is_op(*_LIGHT_OPS) and len(node.outputs) == 1 and available.issuperset(node.inputs):
            steps.append(Step(node, None, node.inputs, _result(node)))
        else:
            continue
        available.add(steps[-1].result)
    useful, wanted = [], set[Value]()
    for step in reversed(steps):
        if step.layer or step.result in wanted:
            useful.append(step)
            wanted.update(step.inputs)
    return useful[::-1]


def _result(node: Node) -> Value:
    reader = node.output.sole_reader
    clamps = (
        reader is not None and reader.is_op("Relu", "Clip") and all(not v.name or v.const for v in reader.inputs[1:])
    )
    return reader.output if reader and clamps and node.op not in KEEPS_RANGE else node.output
