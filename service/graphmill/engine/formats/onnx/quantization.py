"""Keeps a graph's `quantization_annotation` true while its tensors are renamed, moved and removed.

Each annotation is stored on the value that it describes. It holds the tensors of its parameters, such as the scale,
because no node need read them, and rules remove what is unread.
"""

from collections.abc import Mapping
from typing import NamedTuple

from onnx import GraphProto

from graphmill.engine.ir import Graph, Tensor, Value
from graphmill.engine.ir.node import ABSENT


class Parameter(NamedTuple):
    key: str
    name: str
    tensor: Tensor | None
    """None if the file has no stored tensor of that name."""


def read_annotations(proto: GraphProto, scope: Mapping[str, Value]) -> None:
    for annotation in proto.quantization_annotation:
        if (value := scope.get(annotation.tensor_name)) is not None:
            value.quantization = tuple(
                Parameter(entry.key, entry.value, scope.get(entry.value, ABSENT).stored)
                for entry in annotation.quant_parameter_tensor_names
            )


def restore_parameters(graph: Graph) -> None:
    """Adds an initializer for each parameter that the graph can no longer see."""
    parameters = [parameter for value in graph.values() if value.quantization for parameter in value.quantization]
    visible = _stored_names(graph) if parameters else {}
    for _, name, tensor in parameters:
        if tensor is not None and id(tensor) not in visible:
            visible[id(tensor)] = graph.add_constant(Value(name, tensor.type, tensor)).name


def write_annotations(graph: Graph, proto: GraphProto) -> None:
    annotated = [value for value in graph.values() if value.quantization is not None]
    names = _stored_names(graph) if annotated else {}
    for value in annotated:
        annotation = proto.quantization_annotation.add(tensor_name=value.name)
        for key, name, tensor in value.quantization:
            annotation.quant_parameter_tensor_names.add(key=key, value=names.get(id(tensor), name))


def _stored_names(graph: Graph) -> dict[int, str]:
    """Returns the name of each stored tensor that a graph can read, by the tensor's identity."""
    names = {} if graph.outer is None else _stored_names(graph.outer)
    return names | {id(value.stored): value.name for value in graph.values() if value.stored is not None}
