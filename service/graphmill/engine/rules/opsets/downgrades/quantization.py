"""Converts QuantizeLinear and DequantizeLinear."""

import numpy as np

from graphmill.engine.formats.onnx.types import DTYPE_NAMES
from graphmill.engine.ir import Value
from graphmill.engine.ir.dtypes import INTEGERS
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rules.opsets.downgrades.declaring import Downgrade, before


@before(23, "QuantizeLinear")
def _division_in_float32(change: Downgrade) -> None:
    """Accepts only a division in float32, which is how the older op divides."""
    precision = change.node.attrs.get("precision")
    if (dtype := DTYPE_NAMES[precision] if precision else change.need_dtype(change.node.inputs[1])) != "float32":
        change.refuse(f"a division in {dtype}")
    data, scale, zero = map(change.node.input, range(3))
    change.edit(change.cast(data, "float32"), change.cast(scale, "float32"), zero, precision=None)


@before(23, "DequantizeLinear")
def _dequantized_dtype(change: Downgrade) -> None:
    if code := change.node.attrs.get("output_dtype"):
        data, scale, zero = map(change.node.input, range(3))
        change.edit(data, change.cast(scale, DTYPE_NAMES[code]), zero, output_dtype=None)


@before(21, "QuantizeLinear")
def _dtype_from_zero_point(change: Downgrade) -> None:
    (data, scale, zero), code = map(change.node.input, range(3)), change.node.attrs.get("output_dtype")
    if code and zero is ABSENT:
        shape = [change.need_length(scale, axis) for axis in range(len(change.need_shape(scale)))]
        zero = change.rewrite.constant(np.zeros(shape, DTYPE_NAMES[code]))
    change.edit(data, scale, zero, output_dtype=None)


@before(21, "DequantizeLinear")
def _weights_of_four_bits(change: Downgrade) -> None:
    (data, scale, zero), wider = map(change.node.input, range(3)), {"int4": "int8", "uint4": "uint8"}
    if data.const is not None and (dtype := wider.get(data.const.dtype)):
        change.edit(_stored_as(change, data, dtype), scale, zero if zero is ABSENT else _stored_as(change, zero, dtype))


@before(21, "QuantizeLinear", "DequantizeLinear")
def _blocks(change: Downgrade) -> None:
    """Repeats the scale and the zero point of each block for its elements."""
    if not (block := change.node.attrs.get("block_size")):
        change.edit(block_size=None)
        return
    axis = change.node.attrs.get("axis", 1)
    blocks = change.rewrite.constant(np.arange(change.need_length(change.data, axis)) // block, "int64")
    spread = [change.op("Gather", value, blocks, axis=axis) for value in change.node.inputs[1:] if value is not ABSENT]
    _as_arithmetic(change, *spread)


@before(19, "QuantizeLinear", "DequantizeLinear")
def _float32_scale(change: Downgrade) -> None:
    data, scale, zero = map(change.node.input, range(3))
    if (dtype := change.need_dtype(scale)) == "float32":
        return
    scale = _stored_as(change, scale, "float32")
    if change.node.op == "QuantizeLinear":
        change.edit(change.cast(data, "float32"), scale, zero)
    else:
        change.replace(change.cast(change.rewrite.like(change.node, data, scale, zero), dtype))


def _stored_as(change: Downgrade, value: Value, dtype: str) -> Value:
    """Widens an operand. A constant stays a constant, as runtimes need to fuse the node."""
    array = value.array()
    return change.cast(value, dtype) if array is None else change.rewrite.constant(array.astype(dtype))


@before(13, "QuantizeLinear", "DequantizeLinear")
def _per_axis(change: Downgrade) -> None:
    given = [value for value in change.node.inputs[1:] if value is not ABSENT]
    if change.need_shape(given[0]) in ((), (1,)):
        change.edit(axis=None)
        return
    rank = len(change.need_shape(change.data))
    column = change.rewrite.ints([-1] + [1] * (rank - 1 - change.node.attrs.get("axis", 1) % rank))
    _as_arithmetic(change, *(change.op("Reshape", value, column) for value in given))


def _as_arithmetic(change: Downgrade, scale: Value, zero: Value = ABSENT) -> None:
    """Replaces the node with arithmetic on a scale and a zero point that broadcast to its input."""
    is_quantizing, rewrite = change.node.op == "QuantizeLinear", change.rewrite
    quantized = change.need_dtype(change.node.output if is_quantizing else change.data)
    if quantized not in INTEGERS:
        change.refuse(f"blocks of {quantized}")
    data, factor = change.cast(change.data, "float32"), change.cast(scale, "float32")
    if is_quantizing:
        steps = change.op("Round", change.op("Div", data, factor))
        if zero is not ABSENT:
            steps = change.op("Add", steps, change.cast(zero, "float32"))
        change.replace(
            change.op("QuantizeLinear", steps, rewrite.constant(1, "float32"), rewrite.constant(0, quantized))
        )
    else:
        steps = data if zero is ABSENT else change.op("Sub", data, change.cast(zero, "float32"))
        change.replace(change.cast(change.op("Mul", steps, factor), change.need_dtype(scale)))
