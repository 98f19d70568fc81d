"""The forms that multiply int8 weights, with a scale for each channel, by int8 activations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.chains import chain_node, rounded_activations
from graphmill.engine.compress.editing import LayerEdit
from graphmill.engine.compress.encoding import Encoding
from graphmill.engine.compress.forms.base import Conditions, Form
from graphmill.engine.compress.forms.weights import CastWeights, DequantizedWeights
from graphmill.engine.compress.layers import LARGEST_BIAS, Layer, channel_bias, has_constant_bias
from graphmill.engine.compress.ranges import Range
from graphmill.engine.ir import Array, Value
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.shapes import rank_of

_NEVER_SATURATES = 63
"""AVX2 adds two products of uint8 and int8 in 16 bits, and twice 255 times 63 still fits."""
_UINT8_ZERO = np.array(128, "uint8")
TINY = np.array(1e-20, "float32")


def signed_weights(conditions: Conditions) -> Encoding:
    is_safe = conditions.spec.full_range or Capability.FULL_RANGE in conditions.capabilities
    return Encoding("int8", 127 if is_safe else _NEVER_SATURATES)


def row_peaks(edit: LayerEdit, x: Value) -> Value:
    last = (rank_of(x) or 0) - 1  # ONNX Runtime 1.20 ignores a negative axis if the batch is empty
    return edit.op("Add", edit.rewrite.for_opset("ReduceMax", edit.op("Abs", x), axes=[last]).output, TINY)


@dataclass(frozen=True)
class Static(DequantizedWeights):
    """Q/DQ pairs give the activations calibrated ranges."""

    leaves_matrices: bool = False
    """Set where the runtime is as fast with a dynamic range, which is safer, or needs their outputs rounded too."""

    is_calibrated = True
    assumed_time = 0.5

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        if conditions.for_speed:
            leaves = bool((Capability.INTEGER_CHAINS | Capability.WHOLE_GROUPS) & conditions.capabilities)
            yield cls("int8_static", signed_weights(conditions), 13, rounds_inputs=True, leaves_matrices=leaves)

    def takes(self, layer: Layer) -> bool:
        nodes = [use.node for use in layer.products]
        if not nodes or not layer.is_float32 or layer.layout.axis is None:
            return False
        has_plain_biases = all(has_constant_bias(node) and node.attrs.get("alpha", 1) == 1 for node in nodes)
        return has_plain_biases and not (self.leaves_matrices and layer.is_matrix)

    def is_safe(self, layer: Layer, calibration: Calibration) -> bool:
        return all(value in calibration.ranges for value in rounded_activations(layer))

    def rounded_input(self, rows: Array, range: Range | None) -> Array:
        return rows if range is None else range.rounded(rows)

    def build(self, edit: LayerEdit) -> None:
        super().build(edit)
        self.round_activations(edit)
        for use, node in edit.readers(only_products=True):
            range, scales = edit.ranges[use.node.inputs[0]], edit.encoded.scales.ravel()
            # Runtimes with symmetric activations dequantize no int32, and round a float bias themselves.
            if not range.is_signed and (bias := channel_bias(node, len(scales))) is not None:
                levels = np.rint(bias / (range.scale * scales)).clip(-1.5 * LARGEST_BIAS, 1.5 * LARGEST_BIAS)
                bias_input = edit.op("DequantizeLinear", levels.astype("int32"), range.scale * scales, axis=0)
                edit.rewrite.set_input(node, 2, bias_input)

    def round_activations(self, edit: LayerEdit) -> None:
        for use, node in edit.readers(only_products=True):
            if edit.layer.is_conv:
                edit.editor.round_around(chain_node(use.node, edit.layer), edit.ranges)
            else:
                edit.editor.round_input(node, 0, edit.ranges[use.node.inputs[0]])


@dataclass(frozen=True)
class Dynamic(CastWeights):
    """Each run finds one range for the whole input. ONNX Runtime fuses the five nodes of the product."""

    is_unsigned: bool = False
    """Unsigned weights can use all 8 bits on any CPU, but only a product can read them."""

    is_fallback = False
    suffix = "dynamic"

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        if conditions.for_speed and conditions.has_times and Capability.CONSTANT_SCALES not in conditions.capabilities:
            yield cls(f"int8_{cls.suffix}", signed_weights(conditions), 11, rounds_inputs=True)
            if not conditions.spec.full_range:
                yield cls(f"uint8_{cls.suffix}", Encoding("int8"), 11, rounds_inputs=True, is_unsigned=True)

    def takes(self, layer: Layer) -> bool:
        is_readable = layer.products == layer.uses if self.is_unsigned else bool(layer.products)
        return layer.is_matrix and layer.is_float32 and is_readable

    def changes_time(self, layer: Layer) -> bool:
        return True

    def rounded_input(self, rows: Array, range: Range | None) -> Array:
        lows, highs = (ends(rows, axis=(1, 2), keepdims=True, initial=0) for ends in (np.min, np.max))
        steps = np.maximum(highs - lows, TINY) / np.float32(255)
        return np.asarray(np.rint(rows / steps) * steps)

    def levels(self, edit: LayerEdit) -> Value:
        return edit.stored("int8", lambda: self._shifted(edit.layer.layout.as_weight(edit.encoded.level_matrix)))

    def product(self, edit: LayerEdit, x: Value) -> Value:
        integers, scale, zero = edit.rewrite.node("DynamicQuantizeLinear", [x], outputs=3).outputs
        levels, scales = self.levels(edit), self.scales(edit)
        if not edit.layer.layout.axis:
            levels, scales = edit.transposed(levels), edit.op("Reshape", scales, np.array([-1]))
        sums = edit.op("MatMulInteger", integers, levels, zero, *[_UINT8_ZERO] * self.is_unsigned)
        return edit.op("Mul", cast_to(edit.rewrite, sums, "float32"), edit.op("Mul", scale, scales))

    def _shifted(self, levels: Array) -> Array:
        return levels.view("uint8") + _UINT8_ZERO if self.is_unsigned else levels


@dataclass(frozen=True)
class DynamicRows(Dynamic):
    """Each row of the input, such as a token, is first divided by its peak, so loud rows cost the others nothing."""

    suffix = "dynamic_rows"

    def rounded_input(self, rows: Array, range: Range | None) -> Array:
        peaks = abs(rows).max(-1, keepdims=True) + TINY
        return np.asarray(super().rounded_input(rows / peaks, range) * peaks)

    def product(self, edit: LayerEdit, x: Value) -> Value:
        peaks = row_peaks(edit, x)
        return edit.op("Mul", super().product(edit, edit.op("Div", x, peaks)), peaks)


@dataclass(frozen=True)
class DynamicTwice(Dynamic):
    """The activations get 16 bits: what the first rounding leaves is rounded again, and multiplied too."""

    suffix = "dynamic_16"

    def rounded_input(self, rows: Array, range: Range | None) -> Array:
        first = super().rounded_input(rows, range)
        return np.asarray(first + super().rounded_input(rows - first, range))

    def product(self, edit: LayerEdit, x: Value) -> Value:
        rounded = edit.op("DequantizeLinear", *edit.rewrite.node("DynamicQuantizeLinear", [x], outputs=3).outputs)
        return edit.op("Add", super().product(edit, x), super().product(edit, edit.op("Sub", x, rounded)))


@dataclass(frozen=True)
class DynamicLstm(Dynamic):
    """ONNX Runtime's integer LSTM, which takes the input weight and the recurrent weight together."""

    is_portable = False
    is_joint = True

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        return super().variants(conditions) if Capability.INTEGER_LSTM in conditions.capabilities else iter(())

    def takes(self, layer: Layer) -> bool:
        return layer.partner is not None and layer.is_float32

    def build(self, edit: LayerEdit) -> None:
        assert edit.partner is not None
        _, node = next(edit.readers())
        (w, *w_scaling), (r, *r_scaling) = self._operands(edit), self._operands(edit.partner)
        inputs = [node.inputs[0], w, r, *map(node.input, range(3, 8)), *w_scaling, *r_scaling]
        attrs = node.attrs | {"layout": None}
        edit.rewrite.replace(
            node, edit.rewrite.node("com.microsoft.DynamicQuantizeLSTM", inputs, attrs, len(node.outputs)).outputs
        )

    def _operands(self, edit: LayerEdit) -> list[Value]:
        layout, encoded = edit.layer.layout, edit.encoded
        return [
            edit.stored(
                "int8", lambda: self._shifted(layout.as_weight(encoded.level_matrix).transpose(0, 2, 1).copy())
            ),
            edit.stored("scale", lambda: encoded.scales.reshape(layout.shape[:2])),
            edit.stored("zero_point", lambda: self._shifted(np.zeros(layout.shape[:2], "int8"))),
        ]
