"""ONNX records to our graph."""

from collections import ChainMap
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.formats.onnx.framing import Payload
from graphmill.engine.formats.onnx.tensors import SparseTensor, read_tensor
from graphmill.engine.formats.onnx.types import read_type
from graphmill.engine.ir import Graph, Model, Node, Tensor, Value
from graphmill.engine.ir.counting import count_nodes
from graphmill.engine.ir.model import body_records
from graphmill.engine.ir.naming import Names
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ir.sorting import sort_graphs
from graphmill.engine.job import Limits
from graphmill.engine.ops.schemas import required_of

Scope = MutableMapping[str, Value]

_PLAIN_ATTRIBUTES: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda attribute: attribute.i,
    AttributeProto.INTS: lambda attribute: attribute.ints[:],
    AttributeProto.FLOAT: lambda attribute: attribute.f,
    AttributeProto.FLOATS: lambda attribute: attribute.floats[:],
    AttributeProto.STRING: lambda attribute: attribute.s.decode(errors="surrogateescape"),
    AttributeProto.STRINGS: lambda attribute: [text.decode(errors="surrogateescape") for text in attribute.strings],
}
_CONSTANT_LITERALS = {"value_int": "int64", "value_ints": "int64", "value_float": "float32", "value_floats": "float32"}


def read_model(proto: ModelProto, payloads: list[Payload] | None = None, limits: Limits | None = None) -> Model:
    if not proto.HasField("graph"):
        raise InvalidGraphError("the file holds no ONNX graph: it is truncated, or is not an ONNX model")
    if proto.ir_version < 3:
        raise InvalidGraphError(f"the model has IR version {proto.ir_version}; the oldest that can be read is 3")
    if not proto.opset_import:
        raise InvalidGraphError("the model imports no opset: the file may be truncated")
    for function in proto.functions:
        _check_names(function)
    model = Model(
        Graph(),
        opsets={standard_domain(entry.domain): entry.version for entry in proto.opset_import},
        ir_version=proto.ir_version,
        functions={(standard_domain(f.domain), f.name, f.overload): f for f in proto.functions},
        payloads=[] if payloads is None else payloads,
        source=proto,
    )
    limits = limits or Limits()
    model.graph = GraphReader(model, limits, Names(_node_names(proto.graph))).read(proto.graph, {})
    if not model.graph.outputs:
        raise InvalidGraphError("the graph has no outputs")
    sort_graphs(model.graph)
    if model.functions and count_nodes(model) > limits.nodes:
        raise LimitExceededError(f"with its functions expanded, the graph is past the limit of {limits.nodes:,} nodes")
    return model


def standard_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else _text(domain)


class GraphReader:
    """Reads graphs of one model. A node with no name, or with one that was seen before, gets a fresh one."""

    def __init__(self, model: Model, limits: Limits, names: Names) -> None:
        self._model, self._limits, self._names = model, limits, names
        self._seen = {""}
        self._node_count = 0

    def read(self, proto: GraphProto, outer: Scope, depth: int = 0) -> Graph:
        self._node_count += len(proto.node)
        if self._node_count > self._limits.nodes:
            raise LimitExceededError(f"the graph has more than the limit of {self._limits.nodes:,} nodes")
        if depth > self._limits.nesting:
            raise LimitExceededError(f"subgraph {proto.name!r} is nested past the limit of {self._limits.nesting}")
        graph = Graph(_text(proto.name))
        graph.source = proto
        local = self._read_sources(proto, graph)
        outputs = [[_define(local, name) if name else Value() for name in node.output] for node in proto.node]
        scope = ChainMap(local, outer) if outer else local
        for node, values in zip(proto.node, outputs, strict=True):
            graph.add(self._read_node(node, values, scope, depth))
        for info in (*proto.value_info, *proto.output):
            if (value := local.get(info.name)) is not None and value.producer is not None:
                value.source, value.type = info, read_type(info.type)
        slots = [Value(_text(info.name), read_type(info.type)) for info in proto.output]
        for slot, info in zip(slots, proto.output, strict=True):
            slot.source = info
            if slot.name not in scope:
                raise InvalidGraphError(f"graph output {slot.name!r} is dangling: no node or input defines it")
        graph.set_outputs([scope[slot.name] for slot in slots], slots)
        return graph

    def _read_sources(self, proto: GraphProto, graph: Graph) -> Scope:
        stored: dict[str, Tensor] = {sparse.values.name: SparseTensor(sparse) for sparse in proto.sparse_initializer}
        for tensor in proto.initializer:
            if tensor.name in stored:
                raise InvalidGraphError(f"initializer {tensor.name!r} is defined twice")
            stored[tensor.name] = self._read_tensor(tensor, tensor.name)
        local: Scope = {}
        for info in proto.input:
            value = _define(local, info.name)
            value.source, value.type = info, read_type(info.type)
            if self._model.ir_version >= 4 or info.name not in stored:
                graph.add_input(value).default = stored.pop(info.name, None)
        for name, data in stored.items():
            value = graph.add_constant(local.get(name) or _define(local, name))
            value.type = data.type
            value.const, value.default = (None, data) if isinstance(data, SparseTensor) else (data, None)
        return local

    def _read_node(self, proto: NodeProto, outputs: list[Value], scope: Scope, depth: int) -> Node:
        name, op = _text(proto.name), _text(proto.op_type)
        if name in self._seen:
            name = self._names.fresh(name or op or "node")
        self._seen.add(name)
        try:
            inputs = [scope[source] if source else ABSENT for source in proto.input]
        except KeyError as missing:
            raise InvalidGraphError(
                f"node {name!r} ({op}) has a dangling input: no node, input or initializer defines {missing}"
            ) from None
        attrs: dict[str, Any] = {}
        subgraphs: dict[str, Graph] = {}
        for attribute in proto.attribute:
            key = _text(attribute.name)
            if decode := _PLAIN_ATTRIBUTES.get(attribute.type):
                attrs[key] = decode(attribute)
            elif attribute.type == AttributeProto.TENSOR:
                attrs[key] = self._read_tensor(attribute.t, f"{name}.{key}")
            elif attribute.type in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
                subgraphs.update((label, self.read(body, scope, depth + 1)) for label, body in bodies(attribute))
            else:
                attrs[key] = attribute
        node = Node(name, op, inputs, outputs, attrs, standard_domain(proto.domain), subgraphs)
        node.overload, node.source = proto.overload, proto
        self._check_signature(node)
        if node.is_op("Constant"):
            node.output.const = _constant_of(attrs)
        return node

    def _read_tensor(self, proto: TensorProto, label: str) -> Tensor:
        return read_tensor(proto, label, self._model.payloads, self._limits.tensor_bytes)

    def _check_signature(self, node: Node) -> None:
        label, opset = f"node {node.name!r} ({node.op})", self._model.opsets.get(node.domain)
        if opset is None and node.domain == "":
            raise InvalidGraphError(f"{label} is a standard op, but the model imports no standard opset")
        required = required_of(node.op, opset or 0, node.domain)
        if required is None or self._model.function_of(node) is not None:
            return
        input_counts, output_counts, ports, attributes = required
        if len(node.inputs) not in input_counts or len(node.outputs) not in output_counts:
            raise InvalidGraphError(
                f"{label} cannot have {len(node.inputs)} inputs and {len(node.outputs)} outputs at opset {opset}"
            )
        for port in ports:
            if node.input(port) is ABSENT:
                raise InvalidGraphError(f"{label} lacks its required input {port}")
        for name in attributes:
            if name not in node.attrs and name not in node.subgraphs:
                raise InvalidGraphError(f"{label} lacks its required attribute {name!r}")


def bodies(attribute: AttributeProto) -> list[tuple[str, GraphProto]]:
    """An attribute's graphs, by their keys in `Node.subgraphs`."""
    if attribute.type == AttributeProto.GRAPH:
        return [(attribute.name, attribute.g)]
    return [(f"{attribute.name}[{index}]", graph) for index, graph in enumerate(attribute.graphs)]


def _node_names(graph: GraphProto) -> Iterator[str]:
    for node in graph.node:
        yield node.name
        if node.op_type in ("If", "Loop", "Scan") or node.domain:
            for attribute in node.attribute:
                for _, body in bodies(attribute):
                    yield from _node_names(body)


def _check_names(function: FunctionProto) -> None:
    """A body is carried through unread, but its ops are counted and its names may be inlined."""
    inner = (name for key, node in body_records(function) for name in (*key, node.name, *node.input, *node.output))
    for name in (function.name, *function.input, *function.output, *inner):
        _text(name)


def _define(local: Scope, name: str) -> Value:
    if name in local:
        raise InvalidGraphError(f"tensor {name!r} is defined twice")
    local[name] = value = Value(_text(name))
    return value


def _text(name: str | bytes) -> str:
    if isinstance(name, bytes):  # what the protobuf library gives for a string that does not decode
        raise InvalidGraphError(f"the file is corrupt: the name {name[:60]!r} is not UTF-8")
    return name


def _constant_of(attrs: dict[str, Any]) -> Tensor | None:
    if isinstance(tensor := attrs.get("value"), Tensor):
        return tensor
    for name, dtype in _CONSTANT_LITERALS.items():
        if name in attrs and np.asarray(attrs[name]).dtype.kind in "if":
            return Tensor.of(np.array(attrs[name], dtype))
    return None
