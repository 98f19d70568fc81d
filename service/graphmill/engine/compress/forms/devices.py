"""The integer forms for runtimes that take only Q/DQ pairs with constant scales."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import numpy as np

from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.chains import ChainNode
from graphmill.engine.compress.editing import LayerEdit
from graphmill.engine.compress.encoding import Encoding
from graphmill.engine.compress.forms.base import Conditions, Form
from graphmill.engine.compress.forms.integers import TINY, Static, row_peaks, signed_weights
from graphmill.engine.compress.forms.weights import DequantizedWeights
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.ranges import Range
from graphmill.engine.ir import Array, Value
from graphmill.engine.runtime.protocol import Capability

_HEADROOM = 2
"""A range of 16 bits covers this many times the largest value that the samples gave."""


@dataclass(frozen=True)
class StaticRows(DequantizedWeights):
    """Each row of the input is divided by its peak. A constant scale then suits any input, like a dynamic range."""

    range: Range = Range(-1, 1)  # noqa: RUF009

    assumed_time = 0.7

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        can, range = conditions.capabilities, Range(-1, 1, conditions.has_signed_activations)
        if conditions.for_speed and Capability.CONSTANT_SCALES in can and Capability.WHOLE_GROUPS not in can:
            yield cls("int8_static_rows", signed_weights(conditions), 13, rounds_inputs=True, range=range)

    def takes(self, layer: Layer) -> bool:
        return layer.is_matrix and layer.is_float32 and bool(layer.products)

    def rounded_input(self, rows: Array, range: Range | None) -> Array:
        peaks = abs(rows).max(-1, keepdims=True) + TINY
        return np.asarray(self.range.rounded(rows / peaks) * peaks)

    def product(self, edit: LayerEdit, x: Value) -> Value:
        peaks, weight = row_peaks(edit, x), self.weight(edit)
        rounded = edit.editor.rounded(edit.op("Div", x, peaks), self.range)
        weight = weight if edit.layer.layout.axis else edit.transposed(weight)
        return edit.op("Mul", edit.op("MatMul", rounded, weight), peaks)


@dataclass(frozen=True)
class Static16(Static):
    """The layer reads and writes 16-bit integers, so its activations cost almost no accuracy."""

    is_calibrated = False
    assumed_time = 0.75

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        if conditions.for_speed and Capability.WHOLE_GROUPS in conditions.capabilities:
            yield cls("int8_static_16", Encoding("int8"), 21, rounds_inputs=True)

    def takes(self, layer: Layer) -> bool:
        return super().takes(layer) and all(use.role == "product" and not use.is_transposed for use in layer.uses)

    def watched(self, layer: Layer) -> list[Value]:
        return [value for use in layer.uses for value in (use.node.inputs[0], use.node.output)]

    def is_safe(self, layer: Layer, calibration: Calibration) -> bool:
        return all(calibration.peaks.get(value, inf) < inf for value in self.watched(layer))

    def own_ranges(self, layer: Layer, calibration: Calibration) -> dict[Value, Range]:
        peaks = {value: _HEADROOM * calibration.peaks.get(value, 1) for value in self.watched(layer)}
        return {value: Range(-peak, peak, bits=16) for value, peak in peaks.items()}

    def rounded_input(self, rows: Array, range: Range | None) -> Array:
        peak = _HEADROOM * float(abs(rows).max())
        return Range(-peak, peak, bits=16).rounded(rows)

    def round_activations(self, edit: LayerEdit) -> None:
        for use, _ in edit.readers():
            edit.editor.round_around(
                ChainNode(use.node, edit.layer, use.node.inputs[:1], use.node.outputs), edit.ranges
            )
