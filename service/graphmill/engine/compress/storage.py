"""Stores an encoded weight once, and gives each reader the nodes through which it reads that one copy."""

from functools import cached_property

import numpy as np
from onnx import TensorProto

from graphmill.engine.compress.editing import MICROSOFT, Draft
from graphmill.engine.compress.encoding import Encoded, pack_nibbles
from graphmill.engine.compress.forms import Form
from graphmill.engine.compress.layers import Layer
from graphmill.engine.ir import Array, Node, Value

_UINT8_ZERO = np.array(128, "uint8")
_INT8_ACTIVATIONS = 4
"""The `accuracy_level` at which MatMulNBits rounds its input in blocks, and multiplies integers."""


class StoredWeight:
    """Each method adds nodes beside a reader of the weight, and returns their result."""

    def __init__(self, draft: Draft, layer: Layer, form: Form, encoded: Encoded) -> None:
        self._draft, self._form, self._encoded = draft, form, encoded
        self._layout, self._name = layer.layout, layer.weight.name
        self._bits = 4 if form.type == "int4" else 8
        self._dequantizes = form.kernel in ("static", "dequantize")
        self._padded_width = encoded.levels[0].size
        if form.block:
            self._keeps_layout = form.kernel == "dequantize" and len(self._layout.shape) == 2
        else:
            self._keeps_layout = form.type == "float16" or self._layout.axis is not None
        """Whether the levels are stored in the weight's own shape, and not as the layer's matrix."""

    @property
    def channel_scales(self) -> Array:
        return self._encoded.scales.ravel()

    def as_float(self, at: Node) -> Value:
        """Returns the whole weight, in the float type that the layer computes in."""
        if self._form.kernel == "half":
            return self._levels
        op, layout = self._draft.op, self._layout
        weight = self._dequantized(at) if self._dequantizes else self._scaled(at, self._levels, self._scales)
        if self._keeps_layout:
            return weight
        if not self._dequantizes:
            weight = self._without_padding(at, op(at, "Reshape", weight, _int64(layout.channels, -1)))
        if len(layout.view) > 2:
            weight = op(at, "Reshape", weight, _int64(*(layout.view[axis] for axis in layout.order)))
        if layout.order != sorted(layout.order):
            weight = op(at, "Transpose", weight, perm=np.argsort(layout.order).tolist())
        return weight if layout.view == layout.shape else op(at, "Reshape", weight, _int64(*layout.shape))

    def rows(self, at: Node, indices: Value) -> Value | None:
        """Looks up rows of the layer's matrix, and converts only those. Returns None if the form cannot do that."""
        op, axis = self._draft.op, self._layout.axis
        if self._form.kernel == "blocks":
            flat = _int64(self._layout.channels, -1)
            table, scales = op(at, "Reshape", self._levels, flat), self._float_scales(at)
            attrs = {"bits": self._bits, "block_size": self._form.block, "gather_axis": 0, "quantize_axis": 1}
            return self._without_padding(
                at, op(at, "GatherBlockQuantized", table, indices, scales, domain=MICROSOFT, **attrs)
            )
        if self._form.block:
            return None
        levels = op(at, "Gather", op(at, "Transpose", self._levels) if axis else self._levels, indices)
        if self._form.type == "float16":
            return self._scaled(at, levels, None)
        assert self._scales is not None
        return self._scaled(at, levels, op(at, "Gather", op(at, "Reshape", self._scales, _int64(-1, 1)), indices))

    def dynamic_product(self, at: Node, x: Value) -> Value:
        """Multiplies in integers, with a range for `x` that each run finds. ONNX Runtime fuses these five nodes."""
        op = self._draft.op
        integers, scale, zero = self._draft.add(at, "DynamicQuantizeLinear", x, outputs=3).outputs
        levels = self._levels if self._layout.axis else op(at, "Transpose", self._levels)
        sums = op(at, "MatMulInteger", integers, levels, zero, *[_UINT8_ZERO] * self._form.is_unsigned)
        assert self._scales is not None
        scales = self._scales if self._layout.axis else op(at, "Reshape", self._scales, _int64(-1))
        return op(at, "Mul", op(at, "Cast", sums, to=TensorProto.FLOAT), op(at, "Mul", scale, scales))

    def lstm_operands(self) -> tuple[Value, Value, Value]:
        """Returns the levels, scales and zero points of one weight of an LSTM, as DynamicQuantizeLSTM takes them."""
        levels, scales = self._levels, self._scales
        assert scales is not None
        zeros = np.full(self._layout.shape[:2], _UINT8_ZERO if self._form.is_unsigned else np.int8(0))
        return levels, scales, self._draft.constant(f"{self._name}_zero_point", zeros)

    def block_product(self, at: Node, x: Value) -> Value:
        sizes = {
            "K": self._layout.width,
            "N": self._layout.channels,
            "bits": self._bits,
            "block_size": self._form.block,
        }
        inputs = x, self._levels, self._float_scales(at)
        return self._draft.op(at, "MatMulNBits", *inputs, domain=MICROSOFT, accuracy_level=_INT8_ACTIVATIONS, **sizes)

    @cached_property
    def _levels(self) -> Value:
        form, levels, name = self._form, self._encoded.levels, f"{self._name}_{self._form.type}"
        if form.kernel == "blocks" or form.is_unsigned:
            levels = levels.view("uint8") + np.uint8(2 ** (self._bits - 1))
        if form.kernel == "blocks":
            return self._draft.constant(
                name, pack_nibbles(levels).reshape(*levels.shape[:2], -1) if self._bits == 4 else levels
            )
        if form.kernel == "lstm":
            return self._draft.constant(name, np.ascontiguousarray(self._layout.as_weight(levels).transpose(0, 2, 1)))
        if self._keeps_layout or self._dequantizes:
            levels = levels.reshape(len(levels), -1)[:, : self._layout.width]
        if self._keeps_layout:
            levels = self._layout.as_weight(levels)
        return self._draft.int4_constant(name, levels) if form.type == "int4" else self._draft.constant(name, levels)

    @cached_property
    def _scales(self) -> Value | None:
        """The scales, in the shape that the form's op needs."""
        scales, layout = self._encoded.scales, self._layout
        if self._form.type == "float16":
            return None
        if self._form.block and self._form.kernel != "cast":
            scales = scales[..., 0].T if self._keeps_layout and layout.axis else scales[..., 0]
        elif self._form.kernel == "lstm":
            scales = scales.reshape(layout.shape[:2])
        elif self._dequantizes:
            scales = scales.ravel()
        elif self._keeps_layout:
            scales = scales.reshape(-1, *[1] * (len(layout.shape) - 1 - (layout.axis or 0)))
        return self._draft.constant(f"{self._name}_scale", scales)

    def _float_scales(self, at: Node) -> Value:
        assert self._scales is not None
        is_half = self._encoded.scales.dtype == "float16"
        return self._draft.op(at, "Cast", self._scales, to=TensorProto.FLOAT) if is_half else self._scales

    def _scaled(self, at: Node, levels: Value, scales: Value | None) -> Value:
        floats = self._draft.op(at, "Cast", levels, to=TensorProto.FLOAT)
        if scales is None:
            return floats
        return self._draft.op(at, "Mul", floats, self._float_scales(at) if scales is self._scales else scales)

    def _dequantized(self, at: Node) -> Value:
        axis, inputs = (self._layout.axis or 0) if self._keeps_layout else 0, [self._levels, self._float_scales(at)]
        if self._form.block:
            return self._draft.op(at, "DequantizeLinear", *inputs, axis=1 - axis, block_size=self._form.block)
        return self._draft.op(at, "DequantizeLinear", *inputs, np.zeros(self._layout.channels, "int8"), axis=axis)

    def _without_padding(self, at: Node, rows: Value) -> Value:
        if self._padded_width == self._layout.width:
            return rows
        return self._draft.op(at, "Slice", rows, _int64(0), _int64(self._layout.width), _int64(-1))


def _int64(*numbers: int) -> Array:
    return np.array(numbers, "int64")
