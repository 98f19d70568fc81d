"""Builds ONNX's protobuf records from a `Model`. A record that no rule changed is written back as it was read."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto, helper

from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.formats.onnx.framing import Payload
from graphmill.engine.formats.onnx.metadata import device_configurations, merge_notes, write_annotations, write_metadata
from graphmill.engine.formats.onnx.reader import bodies
from graphmill.engine.formats.onnx.tensors import SparseTensor, write_tensor
from graphmill.engine.formats.onnx.types import read_type, write_type
from graphmill.engine.ir import Graph, Model, Node, Tensor, Value

_KEPT_GRAPH_FIELDS = {"doc_string", "metadata_props"}
_REBUILT_MODEL_FIELDS = {"graph", "opset_import", "functions", "ir_version"}


def write_model(model: Model, payloads: list[Payload]) -> ModelProto:
    """Returns the model's skeleton. `payloads` starts as a copy of the model's, and gains the new large tensors."""
    bind_names(model)
    source = model.source or ModelProto()
    kept = {field.name: content for field, content in source.ListFields() if field.name not in _REBUILT_MODEL_FIELDS}
    proto = ModelProto(ir_version=model.ir_version, functions=model.functions.values(), **kept)
    imports = {entry.domain: entry for entry in source.opset_import}
    for domain, version in model.opsets.items():
        entry = proto.opset_import.add()
        entry.CopyFrom(imports.get(domain) or helper.make_opsetid(domain, version))
        entry.version = version
    _write_graph(model.graph, proto.graph, model.ir_version, payloads)
    return proto


def write_function(model: Model, domain: str, name: str) -> FunctionProto:
    """Returns the model's graph as a local function, with Constant nodes in place of initializers.

    The model that calls the function must share this model's payloads.
    """
    bind_names(model)
    graph = model.graph
    function = FunctionProto(
        domain=domain,
        name=name,
        input=[value.name for value in graph.inputs],
        output=[value.name for value in graph.outputs],
        opset_import=[helper.make_opsetid(*entry) for entry in model.opsets.items()],
    )
    for value in graph.constants:
        tensor = value.stored
        attrs = {"sparse_value": tensor.proto} if isinstance(tensor, SparseTensor) else {"value": tensor}
        write_node(Node("", "Constant", [], [Value(value.name)], attrs), function.node.add(), 4, model.payloads)
        if value.metadata is not None:
            merge_notes(value.metadata, function.node[-1])
    for node in graph.nodes:
        write_node(node, function.node.add(), model.ir_version, model.payloads)
    function.value_info.extend(noted_value_infos(_value_info(value) for value in graph.values() if value.source))
    return function


def noted_value_infos(infos: Iterable[ValueInfoProto]) -> Iterator[ValueInfoProto]:
    """Yields copies of the records that have a doc string or metadata, for use across the boundary of a function.

    The copies have no shape, because the name of a dim may mean another size on the other side.
    """
    for info in infos:
        if info.doc_string or info.metadata_props:
            noted = deepcopy(info)
            if noted.type.HasField("tensor_type"):
                noted.type.tensor_type.ClearField("shape")
            yield noted


def write_node(node: Node, proto: NodeProto, ir_version: int, payloads: list[Payload]) -> None:
    """Fills an empty record with a node and its subgraphs."""
    if node.source is not None:
        proto.CopyFrom(node.source)
        proto.ClearField("input")
        proto.ClearField("output")
    else:
        proto.op_type = node.op
        if node.domain:
            proto.domain = node.domain
        if node.overload:
            proto.overload = node.overload
        for name, content in node.attrs.items():
            _write_attribute(name, content, proto.attribute.add(), payloads)
        for name in node.subgraphs:
            proto.attribute.add(name=name, type=AttributeProto.GRAPH)
    proto.name = node.name
    proto.input.extend([value.name for value in node.inputs])
    proto.output.extend([value.name for value in node.outputs])
    if node.metadata is not None and (node.metadata is not node.source or device_configurations(proto)):
        write_metadata(node, proto)
    if node.subgraphs:
        for label, body in [entry for attribute in proto.attribute for entry in bodies(attribute)]:
            body.Clear()
            _write_graph(node.subgraphs[label], body, ir_version, payloads)


def _write_attribute(name: str, content: Any, proto: AttributeProto, payloads: list[Payload]) -> None:
    if isinstance(content, AttributeProto):
        proto.CopyFrom(content)
    elif isinstance(content, Tensor):
        proto.name, proto.type = name, AttributeProto.TENSOR
        write_tensor(content, proto.t, payloads)
    elif type(content) is int:  # `make_attribute` is slow, so the two most common kinds are written directly
        proto.name, proto.type, proto.i = name, AttributeProto.INT, content
    elif isinstance(content, list | tuple) and all(type(item) is int for item in content):
        proto.name, proto.type = name, AttributeProto.INTS
        proto.ints.extend(content)
    else:
        proto.CopyFrom(helper.make_attribute(name, content))


def _write_graph(graph: Graph, proto: GraphProto, ir_version: int, payloads: list[Payload]) -> None:
    source = graph.source or GraphProto()
    kept = {field.name: content for field, content in source.ListFields() if field.name in _KEPT_GRAPH_FIELDS}
    proto.MergeFrom(GraphProto(name=graph.name or "graph", **kept))
    outputs, add_node, add_value_info = set(graph.outputs), proto.node.add, proto.value_info.add
    for node in graph.nodes:
        write_node(node, add_node(), ir_version, payloads)
        for value in node.outputs:
            if value.source is not None and value.name and value not in outputs:
                _write_value_info(value, add_value_info())
    stored = [value for value in (*graph.inputs, *graph.constants) if value.stored]
    for value in _in_order_of(stored, source.initializer):
        _write_initializer(value, proto, payloads)
        if value.const and value.source and ir_version >= 4 and value in graph.constants and value not in outputs:
            _write_value_info(value, add_value_info())
    # Before IR version 4 every initializer has to be listed as an input.
    for value in _in_order_of([*graph.inputs, *graph.constants], source.input) if ir_version < 4 else graph.inputs:
        _write_value_info(value, proto.input.add())
    for slot in graph.output_slots:
        _write_value_info(slot, proto.output.add())
    write_annotations(graph, proto)


def _in_order_of(values: list[Value], records: Any) -> list[Value]:
    """Returns the values in the order of the original records, unless that would reorder the graph's inputs."""
    places = {record.name: place for place, record in enumerate(records[:])}
    merged = sorted(values, key=lambda value: places.get(value.name, len(places)))
    return merged if [v for v in merged if v.const is None] == [v for v in values if v.const is None] else values


def _write_initializer(value: Value, proto: GraphProto, payloads: list[Payload]) -> None:
    tensor = value.stored
    if isinstance(tensor, SparseTensor):
        sparse = proto.sparse_initializer.add()
        sparse.CopyFrom(tensor.proto)
        sparse.values.name = value.name
    elif tensor is not None:
        dense = proto.initializer.add()
        write_tensor(tensor, dense, payloads)
        dense.name = value.name
        if value.metadata is not None:
            merge_notes(value.metadata, dense)


def _value_info(value: Value) -> ValueInfoProto:
    info = ValueInfoProto()
    _write_value_info(value, info)
    return info


def _write_value_info(value: Value, proto: ValueInfoProto) -> None:
    if value.source is not None:
        proto.CopyFrom(value.source)
    proto.name = value.name
    declared = value.type if value.const is None else value.const.type
    if declared.dtype is not None and (value.source is None or read_type(proto.type) != declared):
        proto.type.CopyFrom(write_type(declared))
