"""Edits that make a copy of a model fit to be compared. They never reach a result."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Graph, Model, Node, Tensor, TensorType, Value
from graphmill.engine.ir.dtypes import FLOATS
from graphmill.engine.ir.naming import Names
from graphmill.engine.runtime.seeding import seed_from_name
from graphmill.engine.shapes import planning_types

_RANDOM_OPS = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
_ROUNDING_OPS = {
    *("Add", "Attention", "AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "Div", "Einsum", "Gemm"),
    *("GlobalAveragePool", "InstanceNormalization", "LayerNormalization", "MatMul", "Mean", "Mul", "Pow"),
    *("Reciprocal", "ReduceMean", "ReduceSum", "Sqrt", "Sub", "Sum"),
}
_KEEP_WHOLE = {
    *("Abs", "Add", "Cast", "Clip", "Concat", "CumSum", "Expand", "Gather", "Identity", "Max", "Min", "Mul", "Neg"),
    *("ReduceMax", "ReduceSum", "Reshape", "Slice", "Squeeze", "Sub", "Transpose", "Unsqueeze", "Where"),
}
_JITTER = {"float64": 2.0**-50, "float32": 2.0**-21, "float16": 2.0**-10}
"""Four units in the last place, or one where that is already a lot."""
_LAST_OPSET_WITH_RANDOM_KERNELS = 21


def add_jitter(model: Model, gain: int = 1) -> None:
    """Disturb the result of each arithmetic op by `gain` times what computing it another way might."""
    types, names = planning_types(model), Names.of(model.graph)
    from_data = _computed_from_data(model.graph) - _whole_numbers(model.graph, types)
    for graph in list(model.graph.graphs()):
        for value in [
            node.output for node in graph.nodes if node.outputs and (node.op in _ROUNDING_OPS or node.domain)
        ]:
            dtype, readers = types[value].dtype or "", list(value.uses)
            if value in from_data and readers and dtype in _JITTER:
                size = min(gain * _JITTER[dtype], _JITTER["float16"])
                disturbed = _add(graph, names, "Mul", value, _jitter_factor(value, dtype, size, graph, names, model))
                disturbed.name, value.name = value.name, disturbed.name
                _redirect(readers, disturbed)


def expose(model: Model, tensors: Collection[str]) -> None:
    """Make these tensors of the main graph outputs too."""
    graph = model.graph
    outputs = {slot.name for slot in graph.output_slots}
    added = [value for value in graph.values() if value.name in tensors and value.name not in outputs]
    graph.set_outputs([*graph.outputs, *added], [*graph.output_slots, *(Value(value.name) for value in added)])


def force(model: Model, inputs: Mapping[str, Value]) -> None:
    """Expose these tensors, and have their readers read the given new inputs instead."""
    graph = model.graph
    expose(model, inputs)
    for value in list(graph.values()):
        if value.name in inputs:
            stand_in = graph.add_input(Value(inputs[value.name].name, inputs[value.name].type))
            _redirect([use for use in value.uses if use[0] is not graph.sink], stand_in)


def _redirect(uses: list[tuple[Node, int]], value: Value) -> None:
    for reader, port in uses:
        if reader.graph is not None:
            reader.graph.set_input(reader, port, value)


def _computed_from_data(root: Graph) -> set[Value]:
    """Leaves out what comes from shapes and constants alone, where a float often has to be a whole number."""
    found: set[Value] = set()
    for graph in root.graphs():
        found.update(graph.inputs)
        for node in graph.nodes:
            reads_data = not node.is_op("Shape", "Size") and any(value in found for value in node.inputs)
            if reads_data or node.subgraphs or node.op in _RANDOM_OPS:
                found.update(node.outputs)
    return found


def _whole_numbers(root: Graph, types: Mapping[Value, TensorType]) -> set[Value]:
    """Floats that count something. Their arithmetic is exact however it is done, and is often truncated next."""
    found: set[Value] = set()

    def is_whole(value: Value) -> bool:
        if value.const is not None and value.const.dtype in _JITTER:
            return value.const.size == 1 and float(value.const.numpy().item()).is_integer()
        return value in found or not value.name or (types[value].dtype or "float32") not in FLOATS

    for node in root.all_nodes():
        if node.is_op("Ceil", "Floor", "Round") or (node.is_op(*_KEEP_WHOLE) and all(map(is_whole, node.inputs))):
            found.update(node.outputs)
    return found


def _jitter_factor(value: Value, dtype: str, size: float, graph: Graph, names: Names, model: Model) -> Value:
    """A draw for each element or, failing that, one number, whose products still round each its own way."""
    seed = seed_from_name(value.name)
    if model.opset > _LAST_OPSET_WITH_RANDOM_KERNELS or dtype == "float64":  # a draw's bounds are 32-bit floats
        factor = np.array(1 + size * np.random.default_rng(seed).choice([-1, -0.75, 0.75, 1]), dtype)
        return _add(graph, names, "Constant", value=Tensor.of(factor))
    drawn = _add(graph, names, "RandomUniformLike", value, dtype=1, low=1 - size, high=1 + size, seed=float(seed))
    return drawn if dtype == "float32" else _add(graph, names, "Cast", drawn, to=DTYPE_CODES[dtype])


def _add(graph: Graph, names: Names, op: str, *inputs: Value, **attrs: Any) -> Value:
    return graph.add(Node(names.fresh(op), op, inputs, [Value(names.fresh("jitter"), TensorType())], attrs)).output
