"""The one graph type that every format is read into and every stage works on."""

from graphmill.engine.ir.graph import Graph
from graphmill.engine.ir.model import ONNX, Model
from graphmill.engine.ir.node import Node, NodeMarks, Value, ValueMarks
from graphmill.engine.ir.tensor import Array, Tensor, TensorType

__all__ = [
    "ONNX",
    "Array",
    "Graph",
    "Model",
    "Node",
    "NodeMarks",
    "Tensor",
    "TensorType",
    "Value",
    "ValueMarks",
]
