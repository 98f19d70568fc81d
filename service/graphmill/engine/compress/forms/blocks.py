"""The forms that use ONNX Runtime's kernels for weights in blocks. The weights then stay small in memory too."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.engine.compress.editing import LayerEdit
from graphmill.engine.compress.encoding import Encoding, encode, pack_nibbles
from graphmill.engine.compress.forms.base import Conditions, Form
from graphmill.engine.compress.forms.weights import INT4_BLOCK, INT8_BLOCK
from graphmill.engine.compress.layers import Layer
from graphmill.engine.compress.ranges import Range
from graphmill.engine.ir import Array, Value
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.runtime.protocol import Capability

_INT8_ACTIVATIONS = 4
"""The `accuracy_level` at which MatMulNBits rounds its input in blocks, and multiplies integers."""


@dataclass(frozen=True)
class BlockKernels(Form):
    """MatMulNBits multiplies, and GatherBlockQuantized looks rows up.

    The scales of a product are stored as float32. If a Cast computes them, ONNX Runtime packs the weights without
    them unless its optimizations are on, and returns zeros.
    """

    is_portable = False

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        if Capability.BLOCK_KERNELS not in conditions.capabilities:
            return
        for encoding in (
            Encoding("int8", block=INT8_BLOCK),
            Encoding("int4", 7, INT4_BLOCK, has_signed_scales=True),
            Encoding("int4", 7, 2 * INT4_BLOCK, has_signed_scales=True),
        ):
            name = f"{encoding.type}_blocks"
            yield cls(name, encoding, 10, rounds_inputs=conditions.has_samples)
            yield cls(name, encoding._replace(has_half_scales=True), 10)

    def takes(self, layer: Layer) -> bool:
        is_table = all(use.role == "lookup" for use in layer.uses)
        is_readable = layer.is_matrix and all(use.role != "other" for use in layer.uses)
        return is_readable and (layer.is_float32 or is_table) and is_table == self.encoding.has_half_scales

    def changes_time(self, layer: Layer) -> bool:
        return bool(layer.products)

    def rounded_input(self, rows: Array, range: Range | None) -> Array:
        as_int8 = Encoding("int8", block=self.encoding.block)
        return encode(rows.reshape(-1, rows.shape[-1]), as_int8).decoded().reshape(rows.shape)

    def product(self, edit: LayerEdit, x: Value) -> Value:
        layout, level = edit.layer.layout, _INT8_ACTIVATIONS if self.rounds_inputs else None
        sizes = {"K": layout.width, "N": layout.channels, "bits": self.encoding.bits, "block_size": self.encoding.block}
        return edit.op("com.microsoft.MatMulNBits", x, *self._operands(edit), accuracy_level=level, **sizes)

    def rows(self, edit: LayerEdit, indices: Value) -> Value:
        levels, scales = self._operands(edit)
        table = edit.op("Reshape", levels, np.array([edit.layer.layout.channels, -1]))
        attrs = {"bits": self.encoding.bits, "block_size": self.encoding.block, "gather_axis": 0, "quantize_axis": 1}
        return edit.without_padding(edit.op("com.microsoft.GatherBlockQuantized", table, indices, scales, **attrs))

    def _operands(self, edit: LayerEdit) -> tuple[Value, Value]:
        def packed() -> Array:
            levels = edit.encoded.levels.view("uint8") + np.uint8(2 ** (self.encoding.bits - 1))
            return pack_nibbles(levels).reshape(*levels.shape[:2], -1) if self.encoding.bits == 4 else levels

        scales = edit.stored("scale", lambda: edit.encoded.scales[..., 0])
        return edit.stored(self.encoding.type, packed), cast_to(edit.rewrite, scales, "float32")
