"""Makes a temporary copy of a model compute as a device with real float16 arithmetic does.

ONNX Runtime's CPU provider computes float16 ops in float32, and does not round the tensors between them. That hides
every overflow, and most of the rounding error.
"""

import numpy as np
from onnx import TensorProto

from graphmill.engine.formats.onnx.binding import bind_names
from graphmill.engine.formats.onnx.functions import expand_call
from graphmill.engine.formats.onnx.reader import standard_domain
from graphmill.engine.ir import Graph, Model, Node, Tensor, Value
from graphmill.engine.ir.copying import copy_nodes, copy_value
from graphmill.engine.ir.model import body_records
from graphmill.engine.ir.naming import Names
from graphmill.engine.ops import Trait, arrange_operands, has_trait
from graphmill.engine.shapes import dtype_of
from graphmill.engine.shapes.inference import end_inference, infer_model

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


def computes_in_float16(model: Model) -> bool:
    """Returns whether a node may compute a float16 tensor. Weights that are cast at once do not count."""
    for graph in model.graph.graphs():
        for value in graph.values():
            dtype = value.type.dtype if value.const is None else value.const.dtype
            if dtype == "float16" and not all(reader.op == "Cast" for reader in value.readers):
                return True
        if any(node.attrs.get(name) == TensorProto.FLOAT16 for node in graph.nodes for name in _DTYPE_ATTRIBUTES):
            return True
    records = (record for function in model.functions.values() for _, record in body_records(function))
    return any(
        attribute.t.data_type == TensorProto.FLOAT16 or (attribute.name, attribute.i) == ("to", TensorProto.FLOAT16)
        for record in records
        for attribute in record.attribute
    )


def round_to_float16(copy: Model) -> None:
    """Edits a model so that each op's float16 result is really stored as float16. Tensors keep their names.

    An op still sums in float32 inside, as GPUs and most NPUs do. Earlier shape inference is discarded.
    """
    names = Names.of(copy.graph)
    _inline_calls(copy, names)
    infer_model(copy)
    halves: dict[Value, None] = {}
    for node in copy.graph.all_nodes():
        halves.update((value, None) for value in node.outputs if _is_half(value, node, halves))
    end_inference(copy)
    for value in halves:
        if value.graph is not None and value.uses and value.const is None and _computes(value.producer):
            _store(value, value.graph, copy.opset, names)
    bind_names(copy)


def _is_half(value: Value, node: Node, halves: dict[Value, None]) -> bool:
    """Where inference knows no type, as behind a vendor's op, a tensor is taken to have the type of the op's inputs."""
    if dtype := dtype_of(value):
        return dtype == "float16"
    is_tensor = not node.subgraphs and "Sequence" not in node.op and "Optional" not in node.op
    return is_tensor and any(source in halves or dtype_of(source) == "float16" for source in node.inputs)


def _computes(node: Node | None) -> bool:
    return node is not None and not node.subgraphs and not has_trait(node, Trait.MOVES_DATA)


def _store(value: Value, graph: Graph, opset: int, names: Names) -> None:
    """Passes a tensor through an Unsqueeze and a Squeeze, which have float16 kernels and copy nothing.

    The runtime would run one such node in float32 like its neighbours, and it would remove Identity nodes or Casts.
    """

    def add(op: str, *inputs: Value, **attrs: object) -> Value:
        return graph.add(Node(names.fresh(op), op, inputs, [Value(names.fresh("float16"))], attrs)).output

    readers, stored = list(value.uses), value
    for op in ("Unsqueeze", "Squeeze"):
        inputs, attrs = arrange_operands(
            op,
            opset,
            [stored],
            {"axes": [0]},
            lambda data, _: add("Constant", value=Tensor.of(np.array(data, "int64"))),
        )
        stored = add(op, *inputs, **attrs)
    stored.name, value.name = value.name, stored.name
    for reader, port in readers:
        graph.set_input(reader, port, stored)


def _inline_calls(model: Model, names: Names) -> None:
    """Replaces each call of a local function with its body, whose tensors could not be reached otherwise."""
    pending = list(model.graph.all_nodes()) if model.functions else []
    while pending:
        call = pending.pop()
        graph, function = call.graph, model.function_of(call)
        if graph is None or function is None or (body := expand_call(call, model)) is None:
            continue
        model.opsets = {standard_domain(entry.domain): entry.version for entry in function.opset_import} | model.opsets
        mapping = dict(zip(body.inputs, call.inputs, strict=False))
        mapping.update((value, graph.add_constant(copy_value(value))) for value in body.constants)
        for node in copy_nodes(body.nodes, mapping):
            node.name = names.fresh(node.name)
            for value in node.outputs:
                value.name = value.name and names.fresh(value.name)
            pending += [graph.add(node, beside=call), *node.nested_nodes()]
        for old, result in zip(call.outputs, body.outputs, strict=False):
            new = mapping.get(result, result)
            if old.name and result.producer is not None:
                new.name = old.name
            graph.replace_uses(old, new)
        graph.erase(call)
    if model.functions:
        bind_names(model)
