"""The forms that only store a weight in fewer bits. The layer still computes in its own float type."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.engine.compress.editing import LayerEdit
from graphmill.engine.compress.encoding import Encoding
from graphmill.engine.compress.forms.base import Conditions, Form
from graphmill.engine.compress.layers import Layer
from graphmill.engine.ir import Value
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.runtime.protocol import Capability

INT8_BLOCK, INT4_BLOCK = 64, 32


@dataclass(frozen=True)
class CastWeights(Form):
    """Cast and Mul restore the weight. Nearly every target has these ops."""

    gathers_levels: bool = True
    """False if the target cannot gather the stored type, so that a whole table must be restored first."""

    is_fallback = True

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        limits = conditions.target.spec.limits.get("Gather")
        yield cls(
            "int8_weights", Encoding("int8"), gathers_levels=not (limits and limits.dtypes) or "int8" in limits.dtypes
        )
        yield cls("float16_weights", Encoding("float16"))
        if not conditions.for_speed:
            yield cls("int8_blocks", Encoding("int8", block=INT8_BLOCK, has_half_scales=True), 10)
            if Capability.CAST_INT4 in conditions.capabilities or Capability.FOLD_CASTS not in conditions.capabilities:
                yield cls("int4_blocks", Encoding("int4", 7, INT4_BLOCK, True, has_signed_scales=True), 21)

    def takes(self, layer: Layer) -> bool:
        return self.encoding.type != "float16" or layer.tensor.dtype == "float32"

    def changes_time(self, layer: Layer) -> bool:
        """A runtime casts a constant once, when it loads the model, and a lookup casts only the rows that it reads."""
        return False

    def weight(self, edit: LayerEdit) -> Value:
        encoded, layout = edit.encoded, edit.layer.layout
        if self.encoding.type == "float16":
            return cast_to(edit.rewrite, self.levels(edit), "float32")
        if self.encoding.block is None and layout.axis is not None:
            return self._scaled(edit, self.levels(edit), self.scales(edit))
        levels = edit.stored(self.encoding.type, lambda: encoded.levels, as_int4=self.encoding.type == "int4")
        return edit.scaled_weight(levels)

    def rows(self, edit: LayerEdit, indices: Value) -> Value | None:
        if self.encoding.block or not self.gathers_levels:
            return None
        table = edit.transposed(self.levels(edit)) if edit.layer.layout.axis else self.levels(edit)
        levels = edit.op("Gather", table, indices)
        if self.encoding.type == "float16":
            return levels
        scales = edit.op("Reshape", self.scales(edit), np.array([-1, 1]))
        return self._scaled(edit, levels, edit.op("Gather", scales, indices))

    def levels(self, edit: LayerEdit) -> Value:
        """The stored numbers, in the weight's own shape."""
        return edit.stored(self.encoding.type, lambda: edit.layer.layout.as_weight(edit.encoded.level_matrix))

    def scales(self, edit: LayerEdit) -> Value:
        """The scale of each channel, in a shape that broadcasts against the `levels`."""
        layout = edit.layer.layout
        ones = [1] * (len(layout.shape) - 1 - (layout.axis or 0))
        return edit.stored("scale", lambda: edit.encoded.scales.reshape(-1, *ones))

    def _scaled(self, edit: LayerEdit, levels: Value, scales: Value) -> Value:
        return edit.op("Mul", *(cast_to(edit.rewrite, value, "float32") for value in (levels, scales)))


@dataclass(frozen=True)
class DequantizedWeights(CastWeights):
    """DequantizeLinear restores the weight, so a device can keep it small in memory too."""

    is_fallback = False

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        if Capability.FOLD_CASTS not in conditions.capabilities:
            yield cls("int8_weights", Encoding("int8"), 13)
            yield cls("int8_blocks", Encoding("int8", block=INT8_BLOCK), 21)
            yield cls("int4_blocks", Encoding("int4", 7, INT4_BLOCK), 21)

    def changes_time(self, layer: Layer) -> bool:
        return bool(self.encoding.block) or any(use.role != "lookup" for use in layer.uses)

    def weight(self, edit: LayerEdit) -> Value:
        encoded, layout, block = edit.encoded, edit.layer.layout, self.encoding.block
        keeps_shape = len(layout.shape) == 2 if block else layout.axis is not None
        axis = (layout.axis or 0) if keeps_shape else 0
        levels = edit.stored(
            self.encoding.type,
            lambda: layout.as_weight(encoded.level_matrix) if keeps_shape else encoded.level_matrix,
            as_int4=self.encoding.type == "int4",
        )
        if block:
            scales = edit.stored("scale", lambda: encoded.scales[..., 0].T if axis else encoded.scales[..., 0])
            weight = edit.op("DequantizeLinear", levels, scales, axis=1 - axis, block_size=block)
        else:
            zeros = edit.stored("zero_point", lambda: np.zeros(layout.channels, "int8"))
            weight = edit.op("DequantizeLinear", levels, self.scales(edit), zeros, axis=axis)
        return weight if keeps_shape else edit.as_weight(weight)

    def scales(self, edit: LayerEdit) -> Value:
        return edit.stored("scale", edit.encoded.scales.ravel)
