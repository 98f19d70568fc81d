"""Converts nodes whose op changed its form or meaning at some opset, so that they compute the same as before."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np
from onnx import TensorProto

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.formats.onnx.types import DTYPE_CODES
from graphmill.engine.ir import Node, Value
from graphmill.engine.ir.dtypes import INTEGERS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import Operand, Trait, sorted_ops_with
from graphmill.engine.ops.table import OP_TABLE
from graphmill.engine.rewrite.patterns import scalar_of
from graphmill.engine.rewrite.rewriter import Rewriter
from graphmill.engine.rules.opsets.editing import edit_in_place
from graphmill.engine.shapes import dtype_of, shape_of
from graphmill.engine.shapes.dims import at_least
from graphmill.engine.shapes.operands import axis_of

_SOFTMAXES = sorted_ops_with(Trait.SOFTMAX_LIKE)
OPS_THAT_NEED_SHAPES = (
    *_SOFTMAXES,
    *("Attention", "Cast", "CastLike", "Clip", "DequantizeLinear", "Erf", "LayerNormalization", "OneHot", "Pad"),
    *("QuantizeLinear", "ReduceLogSum", "ReduceLogSumExp"),
)
_REQUANTIZED = ("MaxPool", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze")
"""ONNX Runtime adds a Q/DQ pair after these ops when they read a dequantized value."""


@dataclass
class Upgrade:
    """The conversion of one node from opset `old` to the rewriter's opset."""

    node: Node
    rewrite: Rewriter
    old: int

    def edit(self, *inputs: Value, **attrs: Any) -> None:
        """Changes the node in place, so that it keeps its names and metadata. An attribute set to None is removed."""
        edit_in_place(self.node, self.rewrite, inputs, attrs)

    def refuse(self, reason: str) -> NoReturn:
        raise InvalidSpecError(
            f"optimize.opset: node {self.node.name!r} ({self.node.op}) cannot be raised from opset {self.old} "
            f"to {self.rewrite.opset}: {reason}"
        )


Conversion = Callable[[Upgrade], None]
_CONVERSIONS: dict[str, list[tuple[int, Conversion]]] = {}


def changes_between(op: str, old: int, new: int) -> bool:
    return any(old < version <= new for version, _ in _CONVERSIONS.get(op, ()))


def upgrade(change: Upgrade) -> None:
    for version, convert in sorted(_CONVERSIONS[change.node.op], key=lambda entry: entry[0]):
        if change.old < version <= change.rewrite.opset:
            convert(change)


def _at(version: int, *ops: str) -> Callable[[Conversion], Conversion]:
    def declare(convert: Conversion) -> Conversion:
        for op in ops:
            _CONVERSIONS.setdefault(op, []).append((version, convert))
        return convert

    return declare


def _attributes_to_inputs(operands: list[Operand], change: Upgrade) -> None:
    node, rewrite = change.node, change.rewrite
    inputs = [node.inputs[0]]
    for operand in operands:
        content = node.attrs.get(operand.name)
        if content in (None, []) or (operand.name == "value" and repr(content) == "0.0"):
            inputs.append(ABSENT)
        elif dtype := operand.dtype or dtype_of(node.inputs[0]):
            with np.errstate(over="ignore"):
                inputs.append(rewrite.constant([content] if operand.wrap_in_list else content, dtype))
        elif rewrite.opset >= 15:
            inputs.append(rewrite.op("CastLike", rewrite.constant(content, "float32"), node.inputs[0]))
        else:
            change.refuse(f"{operand.name!r} becomes an input with the dtype of the data, and that dtype is not known")
    change.edit(*inputs, **dict.fromkeys(operand.name for operand in operands))


def _add_conversions_from_op_table() -> None:
    """Adds a conversion for each op whose attributes became inputs. DFT has its own, as its default changed too."""
    for op, info in OP_TABLE[""].items():
        if op != "DFT" and (moved := [operand for operand in info.operands if operand.was_attribute]):
            _at(moved[0].since, op)(partial(_attributes_to_inputs, moved))


_add_conversions_from_op_table()


@_at(9, "BatchNormalization")
def _spatial_batch_norm(change: Upgrade) -> None:
    if not change.node.attrs.get("spatial", 1):
        change.refuse("spatial=0 was withdrawn in opset 9")
    change.edit(spatial=None)


@_at(14, "BatchNormalization")
def _training_batch_norm(change: Upgrade) -> None:
    if len(change.node.outputs) > 1:
        change.refuse("its training outputs changed in opset 14")


@_at(9, "MeanVarianceNormalization")
def _experimental_mean_variance(change: Upgrade) -> None:
    """Converts ONNX Runtime's form of the op, which is older than the standard's."""
    attrs = change.node.attrs
    if not attrs.get("normalize_variance", 1):
        change.refuse("normalize_variance=0 has no counterpart in opset 9")
    axes = [0, 1, 2, 3] if attrs.get("across_channels") else [0, 2, 3]
    change.edit(axes=attrs.get("axes", axes), across_channels=None, normalize_variance=None)


@_at(9, "Scan")
def _batched_scan(change: Upgrade) -> None:
    change.refuse("its batch axis was withdrawn in opset 9")


@_at(10, "Dropout")
@_at(12, "Dropout")
def _dropout_mask(change: Upgrade) -> None:
    for mask in change.node.outputs[1:]:
        if mask.uses:
            change.refuse("its mask is read, and before opset 12 that has no defined value")
        mask.source = None  # the mask's declared type may be that of the old opset


@_at(10, "Upsample")
def _upsample(change: Upgrade) -> None:
    change.node.op = "Resize"
    change.edit()


@_at(11, "Upsample", "Resize")
def _resize_coordinates(change: Upgrade) -> None:
    """Keeps the old sampling: from the corner, with the lower neighbour to enlarge and the upper one to shrink."""
    rewrite, (data, scales) = change.rewrite, change.node.inputs
    region = ABSENT if rewrite.opset >= 13 else rewrite.constant([], "float32")
    fixed, factors = {"coordinate_transformation_mode": "asymmetric"}, scales.array()
    if change.node.attrs.get("mode", "nearest") != "nearest":
        change.edit(data, region, scales, mode="linear", **fixed)
    elif change.old < 10 or (factors is not None and (factors >= 1).all()):
        change.edit(data, region, scales, nearest_mode="floor", **fixed)
    else:
        one = rewrite.constant(1, "float32")
        smaller = rewrite.op("Resize", data, region, rewrite.op("Min", scales, one), nearest_mode="ceil", **fixed)
        change.edit(smaller, region, rewrite.op("Max", scales, one), nearest_mode="floor", **fixed)


@_at(13, "Resize")
def _resize_operands(change: Upgrade) -> None:
    node = change.node
    if node.attrs.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        if node.attrs.get("mode", "nearest") != "nearest" or node.attrs.get("nearest_mode") != "floor":
            change.refuse("the mode tf_half_pixel_for_nn was withdrawn in opset 13")
        change.edit(coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")
    region, scales, sizes = (ABSENT if _is_empty(node.input(port)) else node.input(port) for port in (1, 2, 3))
    change.edit(node.inputs[0], region, scales if sizes is ABSENT else ABSENT, sizes)


def _is_empty(value: Value) -> bool:
    return value.const is not None and value.const.size == 0


@_at(11, "OneHot")
def _negative_one_hot_indices(change: Upgrade) -> None:
    """Moves negative indices out of range. They used to select nothing, and now count from the end."""
    rewrite, (indices, depth, values) = change.rewrite, change.node.inputs
    dtype, known = dtype_of(indices), indices.array()
    if dtype is None:
        change.refuse("negative indices changed their meaning in opset 11, and the dtype of its indices is not known")
    if dtype.startswith("uint") or (known is not None and (known >= 0).all()):
        return
    whole, beyond = (rewrite.op("Cast", value, to=TensorProto.INT64) for value in (indices, depth))
    is_negative = rewrite.op("Less", whole, rewrite.constant(0, "int64"))
    moved = rewrite.op("Where", is_negative, rewrite.op("Reshape", beyond, rewrite.ints([])), whole)
    change.edit(rewrite.op("Cast", moved, to=DTYPE_CODES[dtype]), depth, values)


@_at(11, "Scatter")
def _scatter(change: Upgrade) -> None:
    change.node.op = "ScatterElements"
    change.edit()


@_at(13, *_SOFTMAXES)
def _flattening_softmax(change: Upgrade) -> None:
    """Keeps the old meaning, in which the op covered all the axes from `axis` on. It now covers only `axis`."""
    node, rewrite = change.node, change.rewrite
    data, given = node.inputs[0], node.attrs.get("axis", 1)
    shape = shape_of(data)
    axis = None if shape is None else axis_of(node, len(shape), 1)
    long = [] if shape is None or axis is None else [other for other in range(axis, len(shape)) if shape[other] != 1]
    if given == -1 or (axis is not None and len(long) <= 1):
        change.edit(axis=long[0] if long and long[0] != axis else given)
        return

    def by_rows(value: Value, sizes: Value) -> Value:
        rows = rewrite.like(node, rewrite.op("Flatten", value, axis=given), axis=1)
        return rewrite.op("Reshape", rows, sizes, allowzero=1 if rewrite.opset >= 14 else None)

    sizes = rewrite.op("Shape", data)
    if rewrite.opset >= 14 or (shape and all(at_least(dim, 1) for dim in shape[1 if axis else 0 :])):
        rewrite.replace(node, [by_rows(data, sizes)])
        return
    # At opset 13 a Reshape cannot ask for an empty dim. Such a dim is padded to 1, and Expand empties it again.
    filled = rewrite.op("Max", sizes, rewrite.ints([1]))
    pads = rewrite.op("Concat", rewrite.op("Sub", sizes, sizes), rewrite.op("Sub", filled, sizes), axis=0)
    rewrite.replace(node, [rewrite.op("Expand", by_rows(rewrite.op("Pad", data, pads), filled), sizes)])


@_at(13, "Erf")
@_at(28, "ReduceLogSum", "ReduceLogSumExp")
def _withdrawn_integers(change: Upgrade) -> None:
    if dtype_of(change.node.inputs[0]) in INTEGERS:
        change.refuse("the op no longer takes integers")


@_at(13, "MeanVarianceNormalization")
def _default_axes(change: Upgrade) -> None:
    """Writes out the default axes, because ONNX's checker cannot expand the op's new definition without them."""
    change.edit(axes=change.node.attrs.get("axes", [0, 2, 3]))


@_at(16, "RoiAlign")
def _roi_align(change: Upgrade) -> None:
    change.edit(coordinate_transformation_mode="output_half_pixel")


@_at(17, "LayerNormalization")
def _mixed_layer_norm(change: Upgrade) -> None:
    """ONNX Runtime's form of the op gives the dtype of its scale. The standard's needs one dtype for all operands."""
    data, *parameters = change.node.inputs
    given, wanted = dtype_of(data), dtype_of(parameters[0])
    if given is None or wanted is None or given == wanted:
        return
    if wanted != "float64" and (wanted, given) not in (("float32", "float16"), ("float32", "bfloat16")):
        change.refuse(f"its input is {given} and its scale is {wanted}, and from opset 17 they must have one dtype")
    change.edit(change.rewrite.op("Cast", data, to=DTYPE_CODES[wanted]), *parameters)


@_at(18, "Split")
def _equal_split(change: Upgrade) -> None:
    if change.node.input(1) is ABSENT:
        change.edit(num_outputs=len(change.node.outputs))


@_at(20, "DFT")
def _dft_axis(change: Upgrade) -> None:
    node = change.node
    change.edit(node.inputs[0], node.input(1), change.rewrite.constant(node.attrs.get("axis", 1), "int64"), axis=None)


@_at(20, "GridSample")
def _grid_sample_modes(change: Upgrade) -> None:
    change.edit(mode=change.node.attrs.get("mode", "bilinear").removeprefix("bi"))


@_at(21, "GroupNormalization")
def _group_norm_parameters(change: Upgrade) -> None:
    """Repeats the scale and bias, which were given for each group and are now given for each channel."""
    rewrite, (data, *parameters) = change.rewrite, change.node.inputs
    width = rewrite.op(
        "Div", rewrite.op("Shape", data, start=1, end=2), rewrite.ints([change.node.attrs["num_groups"]])
    )
    columns = [rewrite.op("Unsqueeze", value, rewrite.ints([1])) for value in parameters]
    change.edit(data, *(rewrite.op("Reshape", rewrite.op("Expand", c, width), rewrite.ints([-1])) for c in columns))


@_at(21, "DequantizeLinear")
def _requantize_after_layout(change: Upgrade) -> None:
    """Adds a Q/DQ pair after each layout op that reads this node's int8 result. The pair changes no value.

    Without it ONNX Runtime adds a pair of its own, and from opset 21 on it then fails to load the model.
    """
    node, rewrite = change.node, change.rewrite
    data, scale, zero = (node.input(port) for port in range(3))
    if _origin(data, "Cast", "QuantizeLinear").const is not None or scalar_of(_origin(zero, "Cast")) is None:
        return
    if (dtype_of(scale), dtype_of(zero)) != ("float32", "int8") or not 1e-30 < (scalar_of(_origin(scale)) or 0) < 1e30:
        return
    pending = [node.output]
    while pending:
        for reader, port in list(pending.pop().uses):
            if port or reader.graph is not node.graph or not reader.is_op(*_REQUANTIZED, "Flatten", "Identity"):
                continue
            value, uses = reader.output, list(reader.output.uses)
            if reader.op in _REQUANTIZED and not any(later.is_op("QuantizeLinear") for later, _ in uses):
                value = rewrite.op("DequantizeLinear", rewrite.op("QuantizeLinear", value, scale, zero), scale, zero)
                for later, later_port in uses:
                    rewrite.graph.set_input(later, later_port, value)
            pending.append(value)


def _origin(value: Value, *through: str) -> Value:
    """Follows a value back through Identity and these ops, which ONNX Runtime folds first, and returns its source."""
    while (node := value.produced_by("Identity", *through)) is not None:
        value = node.inputs[0]
    return value


@_at(23, "QuantizeLinear")
def _division_precision(change: Upgrade) -> None:
    """Keeps the division in float32. The op now divides in the dtype of its scale, which can give other integers."""
    if dtype_of(change.node.inputs[1]) in ("float16", "bfloat16"):
        change.edit(precision=TensorProto.FLOAT)


@_at(24, "Cast", "CastLike")
def _saturating_infinity(change: Upgrade) -> None:
    if (dtype_of(change.node.output) or "").endswith("fnuz") and change.node.attrs.get("saturate", 1):
        change.refuse("it casts an infinity to NaN, and from opset 24 to the largest number")


@_at(24, "Attention")
def _broadcast_attention_mask(change: Upgrade) -> None:
    mask, keys = (shape_of(change.node.input(port)) or () for port in (3, 1))
    if mask[-1:] == (1,) and (keys[-2:-1] != (1,) or change.node.input(4) is not ABSENT):
        change.refuse("its mask is broadcast over the keys, and from opset 24 it would be padded instead")


@_at(29, "LinearAttention")
def _linear_attention(change: Upgrade) -> None:
    change.refuse("its operands were defined anew in opset 29")


@_at(29, "HammingWindow")
def _hamming_coefficients(change: Upgrade) -> None:
    change.edit(alpha=25 / 46, beta=21 / 46)
