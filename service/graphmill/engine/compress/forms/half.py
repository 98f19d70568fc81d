"""The form that computes one layer in float16, between two Casts."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from graphmill.engine.compress.calibration import Calibration
from graphmill.engine.compress.editing import LayerEdit
from graphmill.engine.compress.encoding import FLOAT16_MAX, Encoding, peak
from graphmill.engine.compress.forms.base import Conditions, Form
from graphmill.engine.compress.forms.weights import CastWeights
from graphmill.engine.compress.layers import Layer, has_constant_bias
from graphmill.engine.compress.ranges import Range
from graphmill.engine.ir import Array, Value
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.runtime.protocol import Capability

_LOWEST_PEAK, _HIGHEST_PEAK = 1e-2, FLOAT16_MAX / 8
"""A tensor that peaks lower loses precision. The upper bound leaves room for louder inputs, and for partial sums."""


@dataclass(frozen=True)
class Half(CastWeights):
    is_fallback = False
    replaces = ("float16_weights",)
    assumed_time = 0.75

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        can = conditions.capabilities
        if Capability.FAST_FLOAT16 in can or not (conditions.for_speed or Capability.WIDEN_FLOAT16 in can):
            yield cls("float16", Encoding("float16"), rounds_inputs=True)

    def takes(self, layer: Layer) -> bool:
        has_plain_readers = all(use.role == "product" and has_constant_bias(use.node) for use in layer.uses)
        return layer.is_float32 and has_plain_readers

    def changes_time(self, layer: Layer) -> bool:
        return True

    def watched(self, layer: Layer) -> list[Value]:
        return [value for use in layer.uses for value in (use.node.inputs[0], use.node.output)]

    def is_safe(self, layer: Layer, calibration: Calibration) -> bool:
        peaks = (calibration.peaks.get(value, inf) for value in self.watched(layer))
        biases = (peak(bias) for use in layer.uses if (bias := use.node.input(2).array()) is not None)
        return all(_LOWEST_PEAK < found < _HIGHEST_PEAK for found in peaks) and max(biases, default=0) < _HIGHEST_PEAK

    def rounded_input(self, rows: Array, range: Range | None) -> Array:
        return rows.astype("float16").astype("float32")

    def build(self, edit: LayerEdit) -> None:
        rewrite = edit.rewrite
        for use, node in edit.readers():
            weight = edit.transposed(self.levels(edit)) if use.is_transposed else self.levels(edit)
            biases = [rewrite.constant(bias, "float16") for bias in [node.input(2).array()] if bias is not None]
            result = rewrite.like(node, cast_to(rewrite, node.inputs[0], "float16"), weight, *biases)
            rewrite.replace(node, [cast_to(rewrite, result, "float32")])
