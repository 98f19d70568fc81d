"""The forms between 8 and 4 bits. ONNX has no such types, so several weights are the digits of one int32."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphmill.engine.compress.editing import LayerEdit
from graphmill.engine.compress.encoding import PER_INT32, Encoding
from graphmill.engine.compress.forms.base import Conditions, Form
from graphmill.engine.compress.forms.weights import INT8_BLOCK
from graphmill.engine.ir import Array, Value
from graphmill.engine.rules.widening import cast_to
from graphmill.engine.runtime.protocol import Capability

_MAX_MODEL_BYTES = 2**29
"""Unpacking takes about twice the memory of the float model, which is too much for a larger one."""


@dataclass(frozen=True)
class PackedWeights(Form):
    """Unpacking takes long, so it is only for runtimes that do it once, when they load the model."""

    is_fallback = True

    @classmethod
    def variants(cls, conditions: Conditions) -> Iterator[Form]:
        is_unpacked_once = Capability.FOLD_CASTS in conditions.capabilities
        if is_unpacked_once and not conditions.for_speed and conditions.weight_bytes <= _MAX_MODEL_BYTES:
            yield cls("int6_blocks", Encoding("int6", 36, INT8_BLOCK, has_half_scales=True), 10)  # 73**5 < 2**31
            yield cls("int5_blocks", Encoding("int5", 17, INT8_BLOCK, has_half_scales=True), 10)  # 35**6 < 2**31

    def weight(self, edit: LayerEdit) -> Value:
        levels, limit = edit.encoded.levels, self.encoding.limit
        powers = (2 * limit + 1) ** np.arange(PER_INT32[self.encoding.type], dtype="int32")

        def packed() -> Array:
            digits = np.pad(levels.ravel() + np.int8(limit), (0, -levels.size % len(powers)))
            return np.asarray(np.einsum("wd,d->w", digits.reshape(-1, len(powers)), powers, dtype="int32")[:, None])

        words = edit.stored(self.encoding.type, packed)
        digits = edit.op("Mod", edit.op("Div", words, powers), powers[1])
        flat = edit.op("Reshape", cast_to(edit.rewrite, digits, "int8"), np.array([-1]))
        if levels.size % len(powers):
            flat = edit.op("Slice", flat, np.array([0]), np.array([levels.size]))
        unsigned = cast_to(edit.rewrite, edit.op("Reshape", flat, np.array(levels.shape)), "float32")
        return edit.scaled_weight(edit.op("Sub", unsigned, np.array(limit, "float32")))
