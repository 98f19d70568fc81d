"""Shapes of matrix products, convolutions, pools, reductions and resizes."""

import math

import numpy as np

from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.shapes.dims import Dim, at_least, floor_divide, product, symbol
from graphmill.engine.shapes.dispatch import infers
from graphmill.engine.shapes.facts import Fact, broadcast_shapes, dtype_of, fact_of, own_dim, own_shape, shape_of
from graphmill.engine.shapes.operands import normalize_axes, reduced_axes

REDUCTIONS = (
    *("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin"),
    *("ReduceProd", "ReduceSum", "ReduceSumSquare"),
)


def _result_dtype(node: Node) -> str | None:
    return "int32" if node.op.endswith("Integer") else dtype_of(node.inputs[0]) or dtype_of(node.input(1))


@infers("MatMul", "MatMulInteger")
def _matmul(node: Node, model: Model) -> Fact:
    left, right = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if not left or not right:
        return Fact(_result_dtype(node))
    batch = broadcast_shapes([left[:-2], right[:-2]]) or ()
    return Fact(_result_dtype(node), batch + left[-2:-1] + (right[-1:] if len(right) > 1 else ()))


@infers("Attention")
def _attention(node: Node, model: Model) -> Fact | None:
    query, values = shape_of(node.inputs[0]), shape_of(node.inputs[2])
    if query is None or values is None or len(node.outputs) > 1:
        return None
    size = values[-1]
    if len(query) == 3:  # the heads lie side by side
        size = floor_divide(size, node.attrs["kv_num_heads"]) * node.attrs["q_num_heads"]
    return Fact(dtype_of(node.inputs[0]), (*query[:-1], size))


@infers("Conv", "ConvInteger")
def _conv(node: Node, model: Model) -> Fact:
    data, weight = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if weight is None:
        return Fact(_result_dtype(node), None if data is None else own_shape(node.output, len(data)))
    data = data or own_shape(node.inputs[0], len(weight))
    spatial = [_slid(node, axis, size, weight[2 + axis]) for axis, size in enumerate(data[2:])]
    return Fact(_result_dtype(node), (data[0], weight[0], *spatial))


@infers("MaxPool", "AveragePool", "LpPool")
def _pool(node: Node, model: Model) -> list[Fact]:
    kernel = node.attrs["kernel_shape"]
    data = shape_of(node.inputs[0]) or own_shape(node.inputs[0], len(kernel) + 2)
    shape = (*data[:2], *(_slid(node, axis, size, kernel[axis]) for axis, size in enumerate(data[2:])))
    return [Fact(dtype_of(node.inputs[0]), shape), Fact("int64", shape)]


def _geometry(node: Node, axis: int, kernel: Dim) -> tuple[int, Dim, int, int]:
    """Along one spatial axis: the stride, the dilated kernel, and the padding before and after."""
    stride, dilation = (node.attrs[name][axis] if node.attrs.get(name) else 1 for name in ("strides", "dilations"))
    pads = node.attrs.get("pads") if node.attrs.get("auto_pad", "NOTSET") in ("NOTSET", "") else None
    before, after = (pads[axis], pads[axis + len(pads) // 2]) if pads else (0, 0)
    return stride, (kernel - 1) * dilation + 1, before, after


def _slid(node: Node, axis: int, size: Dim, kernel: Dim) -> Dim:
    places = _places(node, axis, size, kernel)
    return symbol(("window", node.op, axis, size, kernel, str(node.attrs))) if places is None else places


def _places(node: Node, axis: int, size: Dim, kernel: Dim) -> Dim | None:
    """How many places a window takes along an axis. Where runtimes differ, we do not say."""
    stride, extent, before, after = _geometry(node, axis, kernel)
    if node.attrs.get("auto_pad", "").startswith("SAME"):
        plain = extent == kernel and not node.attrs.get("ceil_mode")
        return floor_divide(size + stride - 1, stride) if plain else None
    room = size + before + after - extent
    if stride == 1:
        return room + 1
    if node.attrs.get("ceil_mode"):
        steps = floor_divide(room + stride - 1, stride)
        return steps + 1 if at_least(room, 0) and at_least(size + before - 1, steps * stride) else None
    # A pool that is wider than its input still runs in ONNX Runtime, which rounds towards zero.
    fits = node.op.startswith("Conv") or at_least(room, 0)
    return floor_divide(room, stride) + 1 if fits else None


@infers("ConvTranspose")
def _conv_transpose(node: Node, model: Model) -> Fact:
    data, weight = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if data is None or weight is None:
        return Fact(_result_dtype(node))
    shape = [data[0], weight[1] * node.attrs.get("group", 1)]
    for axis, size in enumerate(data[2:]):
        stride, extent, before, after = _geometry(node, axis, weight[2 + axis])
        extra = node.attrs["output_padding"][axis] if node.attrs.get("output_padding") else 0
        explicit = "output_shape" not in node.attrs and not node.attrs.get("auto_pad", "").startswith("SAME")
        shape.append(
            (size - 1) * stride + extra + extent - before - after if explicit else own_dim(node.output, 2 + axis)
        )
    return Fact(_result_dtype(node), tuple(shape))


@infers(*REDUCTIONS)
def _reduce(node: Node, model: Model) -> Fact:
    source, axes, keep = fact_of(node.inputs[0]), reduced_axes(node), node.attrs.get("keepdims", 1)
    if source.shape is None or axes is None:
        return Fact(source.dtype, own_shape(node.output, len(source.shape)) if keep and source.shape else None)
    shape = tuple(1 if axis in axes else dim for axis, dim in enumerate(source.shape) if keep or axis not in axes)
    if (
        node.op == "ReduceProd"
        and source.dtype == "int64"
        and source.entries
        and product(shape) == 1
        and source.ints is None
    ):
        return Fact(source.dtype, shape, (product(source.entries),))
    return Fact(source.dtype, shape)


@infers("Resize", "Upsample")
def _resize(node: Node, model: Model) -> Fact:
    source = fact_of(node.inputs[0])
    if source.shape is None:
        return Fact(source.dtype)
    shape = list(own_shape(node.output, len(source.shape)))
    axes = normalize_axes(node.attrs.get("axes", range(len(shape))), len(shape))
    cropped = node.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if axes is None or cropped or node.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return Fact(source.dtype, tuple(shape))
    scales = node.attrs.get("scales") or node.input(2 if node.op == "Resize" and model.opset > 10 else 1).array()
    sizes = fact_of(node.input(3)).entries
    if not sizes and scales is not None and node.input(3) is ABSENT:
        sizes = tuple(_scaled(source.shape[axis], float(scale)) for axis, scale in zip(axes, scales, strict=True))
    if sizes:
        resized = dict(zip(axes, sizes, strict=True))
        shape = [resized.get(axis, dim) for axis, dim in enumerate(source.shape)]
    return Fact(source.dtype, tuple(shape))


def _scaled(size: Dim, scale: float) -> Dim:
    if scale.is_integer():
        return size * int(scale)
    if isinstance(size, int) and math.floor(size * scale) == math.floor(np.float32(size) * np.float32(scale)):
        return math.floor(size * scale)
    return symbol(("scaled", size, scale))
