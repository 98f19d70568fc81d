"""Carries the notes of nodes and tensors to whatever takes their place.

`Node.metadata` is a node record with doc strings, `metadata_props` and `device_configurations`. Its sharding specs name
tensors, and its own `input` and `output` say which port each name means, so a spec follows its port through renames.

A `quantization_annotation` is stored on the value that it describes. It holds the tensors of its parameters, such as
the scale, because no node need read them, and rules remove what is unread.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

from graphmill.engine.ir import Graph, Node, Tensor, Value
from graphmill.engine.ir.node import ABSENT


def device_configurations(record: NodeProto) -> Sequence[Any]:
    """Returns a node's device configurations. onnx knows the field only since 1.18."""
    return getattr(record, "device_configurations", ())


def inherit_metadata(node: Node, donors: Iterable[Node]) -> None:
    """Adds the metadata of other nodes to a node's own. Where they disagree, the earlier one wins."""
    sources = [source for source in dict.fromkeys((node, *donors)) if _has_metadata(source.metadata)]
    if not sources or sources == [node]:
        return
    record = NodeProto(input=[value.name for value in node.inputs], output=[value.name for value in node.outputs])
    for source in sources:
        merge_notes(source.metadata, record)
        _merge_device_configurations(source.metadata, record, _current_names(source) | _new_weights(source, node))
        if source.op == node.op:
            for attribute in source.metadata.attribute:
                if attribute.doc_string:
                    record.attribute.add(name=attribute.name, doc_string=attribute.doc_string)
    node.metadata = record


def write_metadata(node: Node, proto: NodeProto) -> None:
    """Adds a node's metadata to its record, whose ports and attributes are already written."""
    if device_configurations(proto):
        proto.ClearField("device_configurations")
    merge_notes(node.metadata, proto)
    _merge_device_configurations(node.metadata, proto, _current_names(node))
    documented = {given.name: given.doc_string for given in reversed(node.metadata.attribute) if given.doc_string}
    for attribute in proto.attribute if documented else ():
        if attribute.name in documented:
            attribute.doc_string = documented[attribute.name]


def merge_notes(source: NodeProto | ValueInfoProto, target: NodeProto | TensorProto | ValueInfoProto) -> None:
    """Copies the doc string and the `metadata_props` that the target does not have yet."""
    if not target.doc_string and source.doc_string and isinstance(source.doc_string, str):  # bytes are not UTF-8
        target.doc_string = source.doc_string
    if entries := source.metadata_props[:]:
        present = {entry.key for entry in target.metadata_props[:]}
        target.metadata_props.extend(entry for entry in entries if entry.key not in present)


def _has_metadata(record: NodeProto | None) -> bool:
    return record is not None and bool(
        record.metadata_props
        or record.doc_string
        or device_configurations(record)
        or any(attribute.doc_string for attribute in record.attribute[:])
    )


def _current_names(node: Node) -> dict[str, str]:
    """Returns, for each tensor name in a node's sharding specs, the name of the value that is now at that port."""
    record = node.metadata
    if not device_configurations(record):
        return {}
    ports = (*zip(record.input, node.inputs, strict=False), *zip(record.output, node.outputs, strict=False))
    return {name: value.name for name, value in ports}


def _new_weights(old: Node, new: Node) -> dict[str, str]:
    """Returns the new names of the weights that a rebuilt node has replaced with others of the same shape."""
    if old.op != new.op or not device_configurations(old.metadata):
        return {}
    return {
        name: after.name
        for name, before, after in zip(old.metadata.input, old.inputs, new.inputs, strict=False)
        if before.const is not None and after.const is not None and before.const.shape == after.const.shape
    }


def _merge_device_configurations(source: NodeProto, target: NodeProto, names: Mapping[str, str]) -> None:
    """Copies configurations, with their tensors renamed. A spec is dropped if the target lacks its tensor."""
    for given in device_configurations(source)[:]:
        present = {configuration.configuration_id: configuration for configuration in target.device_configurations}
        merged = present.get(given.configuration_id)
        if merged is None:
            merged = target.device_configurations.add()
            merged.CopyFrom(given)
            merged.ClearField("sharding_spec")
        unsharded = {*target.input, *target.output} - {"", *(spec.tensor_name for spec in merged.sharding_spec)}
        for spec in given.sharding_spec:
            if (name := names.get(spec.tensor_name)) in unsharded:
                merged.sharding_spec.append(spec)
                merged.sharding_spec[-1].tensor_name = name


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
