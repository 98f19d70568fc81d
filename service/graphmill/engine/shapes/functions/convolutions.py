"""Shape functions of the ops that change spatial dims: convolutions, pools and Resize."""

import math
from collections.abc import Sequence

import numpy as np

from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import MICROSOFT
from graphmill.engine.shapes.dims import Dim, at_least, floor_divide, symbol
from graphmill.engine.shapes.facts import (
    Fact,
    Shape,
    dtype_of,
    fact_of,
    own_dim,
    own_shape,
    shape_of,
)
from graphmill.engine.shapes.functions import infers
from graphmill.engine.shapes.functions.matrices import product_dtype
from graphmill.engine.shapes.operands import (
    normalize_axes,
)

POOLS = ("MaxPool", "AveragePool", "LpPool")
DROPS_PADDING_WINDOWS = 22
"""From this opset on, a pool with `ceil_mode` has no window that starts in the padding."""


@infers("Conv", "ConvInteger")
@infers("FusedConv", domain=MICROSOFT)
def _conv(node: Node, model: Model) -> Fact:
    data, weight = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if weight is None:
        return Fact(product_dtype(node), None if data is None else own_shape(node.output, len(data)))
    data = data or own_shape(node.inputs[0], len(weight))
    return Fact(product_dtype(node), (data[0], weight[0], *spatial_dims(node, data[2:], weight[2:])))


@infers(*POOLS)
def _pool(node: Node, model: Model) -> list[Fact]:
    kernel = node.attrs["kernel_shape"]
    data = shape_of(node.inputs[0]) or own_shape(node.inputs[0], len(kernel) + 2)
    shape = (*data[:2], *spatial_dims(node, data[2:], kernel, model.opset))
    return [Fact(dtype_of(node.inputs[0]), shape), Fact("int64", shape)]


@infers("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node, model: Model) -> Fact | None:
    shape = shape_of(node.inputs[0])
    if shape is None or len(shape) < 2:
        return None
    return Fact(dtype_of(node.inputs[0]), shape[:2] + (1,) * (len(shape) - 2))


def spatial_dims(node: Node, sizes: Shape, kernel: Sequence[Dim], opset: int = 0) -> list[Dim]:
    """Returns the spatial output dims of a convolution or a pool. A dim that is not certain gets a symbol."""
    dims = []
    for axis, size in enumerate(sizes):
        count = _count_positions(node, axis, size, kernel[axis], opset)
        dims.append(symbol(("window", node.op, axis, size, kernel[axis], str(node.attrs))) if count is None else count)
    return dims


def _geometry(node: Node, axis: int, kernel: Dim) -> tuple[int, Dim, int, int]:
    """Returns the stride, the dilated kernel size, and the padding before and after, along one spatial axis."""
    attrs = node.attrs
    strides, dilations = attrs.get("strides"), attrs.get("dilations")
    pads = attrs.get("pads") if attrs.get("auto_pad", "") in ("NOTSET", "") else None
    before, after = (pads[axis], pads[axis + len(pads) // 2]) if pads else (0, 0)
    extent = (kernel - 1) * dilations[axis] + 1 if dilations else kernel
    return strides[axis] if strides else 1, extent, before, after


def _count_positions(node: Node, axis: int, size: Dim, kernel: Dim, opset: int) -> Dim | None:
    """Returns how many positions a kernel takes along an axis, or None if runtimes disagree about that."""
    stride, extent, before, after = _geometry(node, axis, kernel)
    if node.attrs.get("auto_pad", "").startswith("SAME"):
        plain = extent == kernel and not node.attrs.get("ceil_mode")
        return floor_divide(size + stride - 1, stride) if plain else None
    if stride == 1:
        return size + (before + after - extent + 1)
    room = size + (before + after - extent)
    if node.attrs.get("ceil_mode"):
        steps = floor_divide(room + stride - 1, stride)
        if at_least(room, 0) and at_least(size + before - 1, steps * stride):
            return steps + 1
        # A last window that starts in the padding is dropped. Before, runtimes dropped it and the standard did not.
        is_dropped = (
            opset >= DROPS_PADDING_WINDOWS and at_least(extent, after + 1) and at_least(steps * stride, size + before)
        )
        return steps if is_dropped and at_least(room, 0) else None
    # A pool that is wider than its input still runs in ONNX Runtime, which rounds towards zero.
    fits = "Conv" in node.op or at_least(room, 0)
    return floor_divide(room, stride) + 1 if fits else None


@infers("ConvTranspose")
def _conv_transpose(node: Node, model: Model) -> Fact:
    data, weight = shape_of(node.inputs[0]), shape_of(node.inputs[1])
    if data is None or weight is None:
        return Fact(product_dtype(node))
    shape = [data[0], weight[1] * node.attrs.get("group", 1)]
    for axis, size in enumerate(data[2:]):
        stride, extent, before, after = _geometry(node, axis, weight[2 + axis])
        extra = node.attrs["output_padding"][axis] if node.attrs.get("output_padding") else 0
        explicit = "output_shape" not in node.attrs and not node.attrs.get("auto_pad", "").startswith("SAME")
        shape.append(
            (size - 1) * stride + extra + extent - before - after if explicit else own_dim(node.output, 2 + axis)
        )
    return Fact(product_dtype(node), tuple(shape))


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
    """Returns a resized dim. It is a symbol if float32 and float64 arithmetic could round it differently."""
    if scale.is_integer():
        return size * int(scale)
    if isinstance(size, int) and math.floor(size * scale) == math.floor(np.float32(size) * np.float32(scale)):
        return math.floor(size * scale)
    return symbol(("scaled", size, scale))
