"""Carries a node's doc strings, `metadata_props` and `device_configurations` to whatever takes its place.

`Node.metadata` is a node record. Its sharding specs name tensors, and its own `input` and `output` say which port each
name means. A spec therefore follows its port when tensors are renamed.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import NodeProto, TensorProto, ValueInfoProto

from graphmill.engine.ir import Node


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
