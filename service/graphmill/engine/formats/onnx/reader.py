"""Builds a `Model` from ONNX's protobuf records.

Repeated fields are copied with `[:]` before a loop. Iterating over the field itself is several times slower,
because the protobuf library ends each such loop by raising an exception.
"""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from functools import cached_property
from typing import Any

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, defs

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.formats.onnx.framing import Payload
from graphmill.engine.formats.onnx.metadata import read_annotations
from graphmill.engine.formats.onnx.tensors import SparseTensor, read_tensor
from graphmill.engine.formats.onnx.types import read_type
from graphmill.engine.ir import Graph, Model, Node, Tensor, Value
from graphmill.engine.ir.model import body_records, count_nodes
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
_GRAPH_ATTRIBUTES = (AttributeProto.GRAPH, AttributeProto.GRAPHS)
_MAX_SHARED_BYTES = 256
_CONSTANT_LITERALS = {"value_int": "int64", "value_ints": "int64", "value_float": "float32", "value_floats": "float32"}


def read_model(proto: ModelProto, payloads: list[Payload] | None = None, limits: Limits | None = None) -> Model:
    """Returns the model in a record, checked and in topological order."""
    if not proto.HasField("graph"):
        raise InvalidGraphError("the file holds no ONNX graph: it is truncated, or is not an ONNX model")
    if proto.ir_version < 3:
        raise InvalidGraphError(f"the model has IR version {proto.ir_version}; the oldest that can be read is 3")
    if not proto.opset_import:
        raise InvalidGraphError("the model imports no opset: the file may be truncated")
    for function in proto.functions:
        _check_names(function)
        _shorten_standard_domain((*function.opset_import, *(node for _, node in body_records(function))))
    _shorten_standard_domain(proto.opset_import)
    model = Model(
        Graph(),
        opsets={standard_domain(entry.domain): entry.version for entry in proto.opset_import},
        ir_version=proto.ir_version,
        functions={(standard_domain(f.domain), f.name, f.overload): f for f in proto.functions},
        payloads=[] if payloads is None else payloads,
        source=proto,
    )
    limits = limits or Limits()
    model.graph = GraphReader(model, limits, _node_names(proto.graph)).read(proto.graph, {})
    if not model.graph.outputs:
        raise InvalidGraphError("the graph has no outputs")
    _import_missing_domains(model)
    sort_graphs(model.graph)
    if model.functions and count_nodes(model) > limits.nodes:
        raise LimitExceededError(f"with its functions expanded, the graph is past the limit of {limits.nodes:,} nodes")
    return model


def standard_domain(domain: str) -> str:
    """Returns the domain, with both names of the standard domain written as the empty string."""
    return "" if domain == "ai.onnx" else _text(domain)


def _shorten_standard_domain(records: Iterable[Any]) -> None:
    """Rewrites `ai.onnx` as the empty string. Runtimes take both, but not always in one function or model."""
    for record in records:
        if record.domain == "ai.onnx":
            record.domain = ""


def _import_missing_domains(model: Model) -> None:
    """Imports the domains that nodes use without an import. ONNX Runtime assumes their newest version."""
    for node in model.graph.all_nodes():
        if node.domain not in model.opsets:
            model.opsets[node.domain] = defs.onnx_ml_opset_version() if node.domain == defs.ONNX_ML_DOMAIN else 1


class GraphReader:
    """Reads the graphs of one model. A node whose name is empty or already used gets a new name."""

    def __init__(self, model: Model, limits: Limits, node_names: Iterable[str]) -> None:
        self._model, self._limits, self._node_names = model, limits, node_names
        self._seen = {""}
        self._node_count = 0
        self._attributes: dict[bytes, tuple[str, Any]] = {}

    @cached_property
    def _names(self) -> Names:
        """The source of new node names. Most models need none, so the names in use are collected on demand."""
        return Names(self._node_names)

    def read(self, proto: GraphProto, outer: Scope, depth: int = 0) -> Graph:
        """Returns the graph in a record. `outer` has the values of the enclosing graphs, by name."""
        self._node_count += len(proto.node)
        if self._node_count > self._limits.nodes:
            raise LimitExceededError(f"the graph has more than the limit of {self._limits.nodes:,} nodes")
        if depth > self._limits.nesting:
            raise LimitExceededError(f"subgraph {proto.name!r} is nested past the limit of {self._limits.nesting}")
        graph = Graph(_text(proto.name))
        graph.source = proto
        local = self._read_inputs_and_initializers(proto, graph)
        records = proto.node[:]
        # All outputs are defined first, because the nodes of a file need not be in topological order.
        outputs = [[_define(local, name) if name else Value() for name in record.output[:]] for record in records]
        scope = ChainMap(local, outer) if outer else local
        for record, values in zip(records, outputs, strict=True):
            graph.add(self._read_node(record, values, scope, depth))
        for info in proto.value_info[:] + proto.output[:]:
            if (value := local.get(info.name)) is not None and value.producer is not None:
                value.source, value.type = info, read_type(info.type)
            elif value is not None and value.source is None:  # an initializer, whose tensor gives its type
                value.source = info
        read_annotations(proto, scope)
        slots = [Value(_text(info.name), read_type(info.type)) for info in proto.output]
        for slot, info in zip(slots, proto.output, strict=True):
            slot.source = info
            if slot.name not in scope:
                raise InvalidGraphError(f"graph output {slot.name!r} is dangling: no node or input defines it")
        graph.set_outputs([scope[slot.name] for slot in slots], slots)
        return graph

    def _read_inputs_and_initializers(self, proto: GraphProto, graph: Graph) -> Scope:
        """Adds the inputs and initializers to the graph, and returns them by name."""
        stored: dict[str, Tensor] = {sparse.values.name: SparseTensor(sparse) for sparse in proto.sparse_initializer}
        for tensor in proto.initializer[:]:
            if (name := tensor.name) in stored:
                raise InvalidGraphError(f"initializer {name!r} is defined twice")
            stored[name] = read_tensor(tensor, name, self._model.payloads, self._limits.tensor_bytes)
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
        name, op, domain = _text(proto.name), _text(proto.op_type), proto.domain
        if name in self._seen:
            name = self._names.fresh(name or op or "node")
        self._seen.add(name)
        try:
            inputs = [scope[source] if source else ABSENT for source in proto.input[:]]
        except KeyError as missing:
            raise InvalidGraphError(
                f"node {name!r} ({op}) has a dangling input: no node, input or initializer defines {missing}"
            ) from None
        attrs: dict[str, Any] = {}
        subgraphs: dict[str, Graph] = {}
        for attribute in proto.attribute[:]:
            if attribute.type in _GRAPH_ATTRIBUTES:
                subgraphs.update((key, self.read(body, scope, depth + 1)) for key, body in bodies(attribute))
            else:
                key, content = self._read_attribute(attribute, name)
                attrs[key] = content.copy() if isinstance(content, list) else content
        node = Node(name, op, inputs, outputs, attrs, domain and standard_domain(domain), subgraphs)
        node.overload, node.source, node.metadata = proto.overload, proto, proto
        if domain:
            _shorten_standard_domain([proto])
        self._check_signature(node)
        if op == "Constant" and not node.domain:
            outputs[0].const = _constant_of(attrs)
        return node

    def _read_attribute(self, proto: AttributeProto, node_name: str) -> tuple[str, Any]:
        """Returns an attribute's name and content. Models repeat a few small attributes, so each is read only once."""
        serialized = proto.SerializeToString()
        if (known := self._attributes.get(serialized)) is not None:
            return known
        key = _text(proto.name)
        if decode := _PLAIN_ATTRIBUTES.get(proto.type):
            content = decode(proto)
        elif proto.type == AttributeProto.TENSOR:
            content = read_tensor(proto.t, f"{node_name}.{key}", self._model.payloads, self._limits.tensor_bytes)
        else:
            content = proto
        if len(serialized) <= _MAX_SHARED_BYTES:
            self._attributes[serialized] = key, content
        return key, content

    def _check_signature(self, node: Node) -> None:
        """Raises if the node lacks an input, an output or an attribute that its schema requires."""
        opset = self._model.opsets.get(node.domain)
        if opset is None and node.domain == "":
            raise _invalid(node, "is a standard op, but the model imports no standard opset")
        required = required_of(node.op, opset or 0, node.domain)
        if required is None or (self._model.functions and self._model.function_of(node) is not None):
            return
        input_counts, output_counts, ports, attributes = required
        inputs, outputs = node.inputs, node.outputs
        if len(inputs) not in input_counts or len(outputs) not in output_counts:
            raise _invalid(node, f"cannot have {len(inputs)} inputs and {len(outputs)} outputs at opset {opset}")
        for port in ports:
            if port >= len(inputs) or inputs[port] is ABSENT:
                raise _invalid(node, f"lacks its required input {port}")
        for name in attributes:
            if name not in node.attrs and name not in node.subgraphs:
                raise _invalid(node, f"lacks its required attribute {name!r}")


def _invalid(node: Node, problem: str) -> InvalidGraphError:
    return InvalidGraphError(f"node {node.name!r} ({node.op}) {problem}")


def bodies(attribute: AttributeProto) -> list[tuple[str, GraphProto]]:
    """Returns the graphs in an attribute, each with its key in `Node.subgraphs`."""
    if attribute.type == AttributeProto.GRAPH:
        return [(_text(attribute.name), attribute.g)]
    return [(f"{_text(attribute.name)}[{index}]", graph) for index, graph in enumerate(attribute.graphs)]


def _node_names(graph: GraphProto) -> Iterator[str]:
    for node in graph.node[:]:
        yield node.name
        if node.op_type in ("If", "Loop", "Scan") or node.domain:
            for attribute in node.attribute:
                for _, body in bodies(attribute):
                    yield from _node_names(body)


def _check_names(function: FunctionProto) -> None:
    """Checks that a function's names are UTF-8. Its body is not read now, but it may be counted or inlined."""
    inner = (name for key, node in body_records(function) for name in (*key, node.name, *node.input, *node.output))
    for name in (function.name, *function.input, *function.output, *inner):
        _text(name)


def _define(local: Scope, name: str) -> Value:
    if name in local:
        raise InvalidGraphError(f"tensor {name!r} is defined twice")
    local[name] = value = Value(_text(name))
    return value


def _text(name: str | bytes) -> str:
    """Returns the name, or raises if it is not UTF-8."""
    if isinstance(name, bytes):  # the protobuf library returns bytes for a string that it cannot decode
        raise InvalidGraphError(f"the file is corrupt: the name {name[:60]!r} is not UTF-8")
    return name


def _constant_of(attrs: dict[str, Any]) -> Tensor | None:
    """Returns the tensor of a Constant node, or None if it is sparse or is given as text."""
    if isinstance(tensor := attrs.get("value"), Tensor):
        return tensor
    for name, dtype in _CONSTANT_LITERALS.items():
        if name in attrs and np.asarray(attrs[name]).dtype.kind in "if":
            return Tensor.of(np.array(attrs[name], dtype))
    return None
