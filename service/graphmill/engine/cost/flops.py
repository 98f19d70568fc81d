"""Counts a model's parameters and floating-point operations (FLOPs), and estimates a node's time from them."""

from collections.abc import Container, Iterator, Mapping
from contextvars import copy_context
from dataclasses import replace
from math import prod

from graphmill.engine.formats.onnx.functions import expand_call
from graphmill.engine.ir import Model, Node, TensorType, Value
from graphmill.engine.ir.copying import copy_value
from graphmill.engine.ir.model import count_ops
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Trait, has_trait, op_info, ops_with
from graphmill.engine.ops.effects import is_task
from graphmill.engine.report.optimize import GraphStats
from graphmill.engine.shapes.planning import planning_types
from graphmill.engine.shapes.sample_sizes import Sizes, input_shapes
from graphmill.engine.shapes.substitution import substituted_types
from graphmill.engine.spec.schedule import DeviceSpec

_STANDARD_OP = {"FusedConv": "Conv", "QLinearConv": "QLinearConv", "FusedGemm": "Gemm", "QGemm": "Gemm"}
_STANDARD_OP |= dict.fromkeys(("DynamicQuantizeMatMul", "MatMulBnb4", "MatMulIntegerToFloat", "MatMulNBits"), "MatMul")
_STANDARD_OP |= {"FusedMatMul": "MatMul", "DynamicQuantizeLSTM": "LSTM"}
"""ONNX Runtime's own ops that do as much arithmetic as a standard one."""
_TOUCH_NO_ELEMENTS = ops_with(Trait.VIEW, Trait.IDENTITY, Trait.READS_SHAPE_ONLY)
_WORK_THAT_FILLS = 0.8
"""A task fills the device if at least this part of its time is work, which is four times its launch."""


def graph_stats(
    model: Model, sample_shapes: Sizes, *, inferred: bool = False, free: Container[Node] = ()
) -> GraphStats:
    """Returns a model's statistics. With `inferred`, its values hold facts, which are used and left as they are.

    The FLOPs of the `free` nodes are not counted.
    """
    types = (substituted_types if inferred else planning_types)(model, sample_shapes)
    graphs = list(model.graph.graphs())
    tensors = [tensor for graph in graphs for value in graph.values() if (tensor := value.stored)]
    ops = count_ops(model)  # it refuses a function that calls itself
    nodes = (node for graph in graphs for node in graph.nodes if node not in free)
    flops = [count for node in nodes for count in expanded_flops(node, model, types)]
    shapes = input_shapes(model, sample_shapes, types)
    weights = {value.name for value in model.graph.inputs if value.stored}
    return GraphStats(
        ops=dict(sorted(ops.items())),
        parameters=sum(tensor.size for tensor in tensors),
        bytes=sum(tensor.nbytes for tensor in tensors),
        flops=sum(filter(None, flops)),
        input_shapes={name: dims for name, dims in shapes.items() if name not in weights},
        unsized_nodes=flops.count(None),
    )


def expanded_flops(node: Node, model: Model, types: Mapping[Value, TensorType]) -> Iterator[int | None]:
    """Yields the FLOPs of a node or, for a call of a local function, those of each node in its body."""
    if model.function_of(node) is None:
        yield node_flops(node, types)
    elif (body := expand_call(node, model)) is None:
        yield None
    else:
        for formal, argument in zip(body.inputs, node.inputs, strict=False):
            if argument.const is not None:
                body.replace_uses(formal, body.add_constant(copy_value(argument)))
            elif argument is not ABSENT:
                formal.type = types[argument]
        # The copied context keeps the symbols of the body out of the caller's symbol table.
        inner_types = copy_context().run(planning_types, replace(model, graph=body))
        for inner in body.all_nodes():
            yield from expanded_flops(inner, model, inner_types)


def node_flops(node: Node, types: Mapping[Value, TensorType]) -> int | None:
    """Estimates a node's FLOPs without its subgraphs, or returns None if a size is unknown. A multiply-add is two."""
    op = node.op if node.domain == "" else _STANDARD_OP.get(node.op) if node.domain == "com.microsoft" else None
    per_element = int(is_task(node)) if op is None else op_info(op).flops
    if per_element == 0 or not node.outputs:
        return 0
    output = node.outputs[0]
    if not output.name and op is not None:  # an optional output that is left out
        output = next((value for value in node.outputs if value.name), output)
    written = types[output].elements
    if written is None or per_element == 1:
        return written
    shapes = [[] if value is ABSENT else _sizes(types[value]) for value in node.inputs]
    try:
        return _onnx_flops(op or node.op, node, written, shapes)
    except (IndexError, ZeroDivisionError):  # an input's shape is not known, or is not valid for the op
        return None


def _sizes(type: TensorType) -> list[int]:
    return [dim for dim in type.shape or () if isinstance(dim, int)] if type.is_static else []


def _onnx_flops(op: str, node: Node, written: int, shapes: list[list[int]]) -> int:
    match op:
        case "MatMul" | "MatMulInteger" | "QLinearMatMul":
            return 2 * written * shapes[0][-2 if node.attrs.get("transA") and len(shapes[0]) > 1 else -1]
        case "Gemm":
            return 2 * written * shapes[0][0 if node.attrs.get("transA") else 1]
        case "Conv" | "ConvInteger" | "QLinearConv":
            weight = shapes[3 if node.op == "QLinearConv" else 1]
            return 2 * written * prod(weight) // weight[0]
        case "ConvTranspose":
            return 2 * prod(shapes[0]) * prod(shapes[1]) // shapes[0][1]
        case "LSTM" | "GRU" | "RNN":
            return 2 * shapes[0][0] * shapes[0][1] * (prod(shapes[1]) + prod(shapes[2]))
        case "Attention":
            return 2 * (prod(shapes[0]) + written) * shapes[1][-2]
        case "MaxPool" | "AveragePool" | "LpPool":
            return written * prod(int(size) for size in node.attrs["kernel_shape"])
    return (op_info(node.op).flops or 1) * max([written, *map(prod, shapes[:1])])


def roofline(node: Node, model: Model, types: Mapping[Value, TensorType], device: DeviceSpec) -> float:
    """Returns the microseconds of a launch, plus those of computing or of moving data, whichever takes longer.

    A tensor of unknown size counts as empty.
    """
    return device.launch_us + _work_us(node, model, types, device)


def device_share(node: Node, model: Model, types: Mapping[Value, TensorType], device: DeviceSpec) -> float:
    """Estimates the share of the device that a node fills while it runs, from 0 to 1.

    Only a launch leaves the device to other tasks, so the share grows with the part of the time that is work.
    """
    work = _work_us(node, model, types, device)
    return min(work / (work + device.launch_us) / _WORK_THAT_FILLS, 1.0) if work else 0.0


def _work_us(node: Node, model: Model, types: Mapping[Value, TensorType], device: DeviceSpec) -> float:
    counts = sum(filter(None, expanded_flops(node, model, types))), _bytes_moved(node, types)
    flops, moved = (min(count, 10**100) for count in counts)
    return max(flops / device.flops, moved / device.bandwidth) * 1e6


def _bytes_moved(node: Node, types: Mapping[Value, TensorType]) -> int:
    if node.domain == "" and node.op in _TOUCH_NO_ELEMENTS:
        return 0
    written = sum(types.get(value, value.type).nbytes or 0 for value in node.outputs)
    if node.domain == "" and has_trait(node, Trait.INDEXING):  # it reads only the elements that it writes
        return 2 * written
    return written + sum(types.get(value, value.type).nbytes or 0 for value in dict.fromkeys(node.inputs))
