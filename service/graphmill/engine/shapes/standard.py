"""Infers shapes with ONNX's own inference, for the ops that have no shape function here."""

from onnx import NodeProto, TensorProto, TypeProto, checker, helper, shape_inference

from graphmill.engine.formats.onnx.tensors import write_tensor
from graphmill.engine.formats.onnx.types import read_type, write_type
from graphmill.engine.formats.onnx.writer import write_node
from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops.schemas import schema_of
from graphmill.engine.shapes.dims import Dim
from graphmill.engine.shapes.facts import Fact, fact_of, own_dim

_SMALL_CONSTANT = 64
_DOUBTFUL_SHAPES = {"STFT", "MaxUnpool", "QLinearConv", "Einsum", "Compress", "MaxRoiPool", "Attention"}
"""For these ops ONNX ignores broadcasting or disagrees with runtimes about sizes, so only its rank is used."""


def infer_standard(node: Node, model: Model) -> list[Fact]:
    """Returns the facts of a node's outputs, or an empty list if ONNX cannot infer them."""
    schema, facts = schema_of(node, model), [fact_of(value) for value in node.inputs]
    untyped = any(fact.dtype is None and value is not ABSENT for fact, value in zip(facts, node.inputs, strict=True))
    if schema is None or node.subgraphs or untyped:
        return []
    record = NodeProto()
    write_node(node, record, model.ir_version, [])
    record.input[:] = ["" if value is ABSENT else f"in{port}" for port, value in enumerate(node.inputs)]
    record.output[:] = [f"out{port}" if value.name else "" for port, value in enumerate(node.outputs)]
    symbols: dict[Dim, str] = {}
    types = {name: _to_onnx_type(fact, symbols) for name, fact in zip(record.input, facts, strict=True) if name}
    data: dict[str, TensorProto] = {}
    for name, value in zip(record.input, node.inputs, strict=True):
        if value.const is not None and value.const.size <= _SMALL_CONSTANT:
            write_tensor(value.const, data.setdefault(name, TensorProto()), [])
    imports = [helper.make_opsetid(*entry) for entry in model.opsets.items()]
    try:
        inferred = shape_inference.infer_node_outputs(schema, record, types, data, opset_imports=imports)
    except (shape_inference.InferenceError, checker.ValidationError, RuntimeError):
        return []
    known: dict[object, Dim] = {name: dim for dim, name in symbols.items()}
    return [
        _to_fact(read_type(inferred.get(name, TypeProto())), value, known, node.op not in _DOUBTFUL_SHAPES)
        for name, value in zip(record.output, node.outputs, strict=True)
    ]


def _to_onnx_type(fact: Fact, symbols: dict[Dim, str]) -> TypeProto:
    """Returns a fact as an ONNX type. Each symbolic dim gets a name, which is recorded in `symbols`."""
    if fact.shape is None:
        return write_type(TensorType(fact.dtype))
    shape = (dim if isinstance(dim, int) else symbols.setdefault(dim, f"s{len(symbols)}") for dim in fact.shape)
    return write_type(TensorType(fact.dtype, tuple(shape)))


def _to_fact(type: TensorType, value: Value, known: dict[object, Dim], trusted: bool) -> Fact:
    """Returns the fact for an inferred type. Unless the dims are `trusted`, only the dtype and the rank are kept."""
    if type.shape is None:
        return Fact(type.dtype)
    sizes = [(dim if isinstance(dim, int) else known.get(dim)) if trusted else None for dim in type.shape]
    return Fact(type.dtype, tuple(own_dim(value, axis) if size is None else size for axis, size in enumerate(sizes)))
