"""The shape function of Resize and Upsample."""

import math

import numpy as np

from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.shapes.dims import Dim, symbol
from graphmill.engine.shapes.dispatch import infers
from graphmill.engine.shapes.facts import (
    Fact,
    fact_of,
    own_shape,
)
from graphmill.engine.shapes.operands import (
    normalize_axes,
)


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
