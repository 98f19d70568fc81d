"""Finds the types of tensors on a part's boundary, where ONNX requires a dtype and a rank.

A boundary type has a size only where our own inference proves it. Where that inference does not know the rank, the
dtype and rank come from ONNX's inference, from the model's annotations or, for its own ops, from ONNX Runtime.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from onnx import GraphProto, ModelProto, TypeProto, ValueInfoProto, helper, shape_inference

from graphmill.engine.formats.onnx.framing import token_index
from graphmill.engine.formats.onnx.reader import bodies
from graphmill.engine.formats.onnx.types import DTYPE_CODES, read_type, write_type
from graphmill.engine.formats.onnx.writer import write_model
from graphmill.engine.ir import ONNX, Model, TensorType, Value
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.ops.schemas import schema_of
from graphmill.engine.runtime.backends.onnxruntime import OrtSession
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.isolation.process import isolated
from graphmill.engine.runtime.protocol import UNOPTIMIZED
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.shapes.planning import planning_types

GUESSED_DIM = 64
"""The size assumed for a dim that no run has shown. With 0, the largest tensors would look the best to cut."""
_RUNTIME_DTYPES = {"float": "float32", "double": "float64"}


@dataclass(frozen=True)
class BoundaryTypes:
    """The types of a model's values, as far as partitioning needs them."""

    known: dict[Value, TensorType]
    """The types that decide a node's engine. After an op that cannot be inferred, they rely on its annotation."""
    records: dict[Value, TypeProto | None] = field(default_factory=dict)
    """The boundary types of the main graph's values whose dtype or rank is not proved.

    None means that there is none.
    """

    def can_cross(self, value: Value) -> bool:
        """Returns whether a value may pass from one part to another."""
        return value not in self.records or self.records[value] is not None

    def on_boundary(self, value: Value) -> TypeProto | None:
        return self.records[value] if value in self.records else write_type(self.known[value])


def find_types(model: Model) -> BoundaryTypes:
    known = planning_types(model, hints=False)
    if model.dialect != ONNX:
        return BoundaryTypes(known)
    incomplete = [value for value, type in known.items() if (type.dtype is None or type.shape is None) and value.name]
    in_root = [value for value in incomplete if value.producer is not None and value.graph is model.graph]
    inferred = _inferred_by_onnx(model, in_root) if in_root else {}
    records: dict[Value, TypeProto | None] = {}
    for value in in_root:
        record = inferred.get(value.name, TypeProto())
        known[value] = _completed(known[value], read_type(record))
        records[value] = _without_sizes(record, known[value])
    for value in incomplete:
        known[value] = replace(known[value], dtype=known[value].dtype or value.type.dtype)
    return BoundaryTypes(known, records)


def sample_types(types: BoundaryTypes, sized: dict[Value, TensorType]) -> tuple[dict[Value, TensorType], set[Value]]:
    """Returns the `sized` types with a guess for every other tensor of known dtype and rank.

    It also returns the values whose size is guessed or missing.
    """
    sampled = dict(sized)
    unsized = {value for value, type in sampled.items() if type.nbytes is None}
    for value in unsized:
        type = _completed(sampled[value], types.known[value])
        dims = type.shape and tuple(dim if isinstance(dim, int) else GUESSED_DIM for dim in type.shape)
        sampled[value] = TensorType(type.dtype, dims)
    return sampled, unsized


def _completed(proved: TensorType, other: TensorType) -> TensorType:
    return TensorType(proved.dtype or other.dtype, other.shape if proved.shape is None else proved.shape)


def _without_sizes(record: TypeProto, type: TensorType) -> TypeProto | None:
    """Returns a boundary type with all dims open, or None. Only tensors and sequences of tensors have one."""
    if element := record.sequence_type.elem_type.tensor_type.elem_type:
        return helper.make_sequence_type_proto(helper.make_tensor_type_proto(element, None))
    if type.dtype is None or type.shape is None:
        return None
    return write_type(TensorType(type.dtype, (None,) * len(type.shape)))


def _inferred_by_onnx(model: Model, values: list[Value]) -> dict[str, TypeProto]:
    proto = write_model(copy_model(model), list(model.payloads))
    graph = proto.graph
    opaque = [
        value
        for value in values
        if value.producer and not schema_of(value.producer, model) and not model.function_of(value.producer)
    ]
    _forget_sizes(graph, {value.name for value in opaque})
    _make_inputs_of_large_weights(proto)
    graph.value_info.extend(_inferred_by_runtime(proto, [value.name for value in opaque if value.source is None]))
    with suppress(RunError):  # the annotations then have to do
        infer = partial(shape_inference.infer_shapes, data_prop=True)
        graph = isolated(infer, proto.SerializeToString(), doing="inferring the types between parts").graph
    return {info.name: info.type for info in (*graph.value_info, *graph.output) if info.type.ByteSize()}


def _forget_sizes(graph: GraphProto, kept: set[str]) -> None:
    """Clears the annotated dims, except for those of `kept`. A stale size could lead to a wrong rank."""
    for info in (*graph.value_info, *graph.output):
        for dim in () if info.name in kept else info.type.tensor_type.shape.dim:
            dim.Clear()
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        for _, body in bodies(attribute):
            _forget_sizes(body, kept)


def _make_inputs_of_large_weights(proto: ModelProto) -> None:
    """Turns large weights into graph inputs. Their bytes are still in their files, and no type depends on them."""
    graph = proto.graph
    large = {tensor.name: tensor for tensor in graph.initializer if token_index(tensor.raw_data) is not None}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute and token_index(node.attribute[0].t.raw_data) is not None:
            large[node.output[0]] = node.attribute[0].t
    listed = {info.name for info in graph.input}
    graph.input.extend(
        helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
        for name, tensor in large.items()
        if name not in listed
    )
    nodes = [node for node in graph.node if large.keys().isdisjoint(node.output)]
    tensors = [tensor for tensor in graph.initializer if tensor.name not in large]
    del graph.node[:], graph.initializer[:]
    graph.MergeFrom(GraphProto(node=nodes, initializer=tensors))


def _inferred_by_runtime(proto: ModelProto, names: list[str]) -> Iterator[ValueInfoProto]:
    """Yields the types that ONNX Runtime infers for the named values, if it can load the model."""
    if not names:
        return
    probe = ModelProto()
    probe.CopyFrom(proto)
    probe.graph.output.extend(ValueInfoProto(name=name) for name in names)
    try:
        runner = Runner(probe.SerializeToString(), UNOPTIMIZED, name="the model to infer types")
        types = runner.apply(OrtSession.output_types)
    except RunError:  # it probably does not know an op
        return
    for name in names:
        type, shape = types[name]
        dtype = type.removeprefix("tensor(").removesuffix(")")
        # The runtime reports an unknown rank as a scalar, so an empty shape cannot be trusted.
        if (code := DTYPE_CODES.get(_RUNTIME_DTYPES.get(dtype, dtype))) and shape:
            yield helper.make_tensor_value_info(name, code, shape)
