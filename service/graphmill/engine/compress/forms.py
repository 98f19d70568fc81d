"""The forms that a layer can take, and the ones that a job may use."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from graphmill.engine.compress.layers import Layer, has_constant_bias
from graphmill.engine.spec.compress import CompressSpec, NumberType

_NEVER_SATURATES = 63
"""AVX2 adds two products of uint8 and int8 in 16 bits, and twice 255 times 63 still fits."""
_OPS_BY_KERNEL = {
    "static": ("QuantizeLinear", "DequantizeLinear"),
    "dynamic": ("DynamicQuantizeLinear", "MatMulInteger", "Cast", "Mul"),
    "lstm": ("com.microsoft.DynamicQuantizeLSTM",),
    "blocks": ("com.microsoft.MatMulNBits",),
    "dequantize": ("DequantizeLinear",),
    "cast": ("Cast", "Mul"),
}


@dataclass(frozen=True)
class Form:
    name: str
    type: NumberType
    kernel: Literal["static", "dynamic", "lstm", "blocks", "half", "dequantize", "cast"]
    """How the layer runs. The last two only store the weight, and turn it back into float32 with that op."""
    opset: int
    """The lowest opset that has the form's ops."""
    limit: int = 127
    """The largest integer that stands for a weight."""
    block: int | None = None
    """The number of neighbouring weights that share a scale. By default a whole channel does."""
    is_unsigned: bool = False

    @property
    def only_stores(self) -> bool:
        return self.kernel in ("dequantize", "cast")

    @property
    def has_half_scales(self) -> bool:
        """Whether scales are stored as float16. Engines look for DequantizeLinear's scales without a Cast between."""
        return self.block is not None and self.kernel != "dequantize"

    @property
    def ops(self) -> tuple[str, ...]:
        """The ops that the form needs for any layer. A layer's shape may call for Reshape, Transpose or Slice too."""
        return ("Cast",) if self.type == "float16" else _OPS_BY_KERNEL[self.kernel]

    def stored_bytes(self, layer: Layer) -> int:
        channels, width = layer.layout.channels, layer.layout.width
        if self.type == "float16":
            return 2 * channels * width
        block, bits = self.block or width, 4 if self.type == "int4" else 8
        return channels * -(-width // block) * (block * bits // 8 + (2 if self.has_half_scales else 4))

    def suits(self, layer: Layer) -> bool:
        """Checks whether the form can express the layer, in a way that all of its readers can share."""
        is_matrix = len(layer.layout.shape) == 2 and not layer.is_conv
        match self.kernel:
            case "static":
                nodes = [use.node for use in layer.products]
                has_plain_biases = all(has_constant_bias(node) and node.attrs.get("alpha", 1) == 1 for node in nodes)
                return bool(nodes) and has_plain_biases and layer.layout.axis is not None
            case "dynamic":
                return is_matrix and (layer.products == layer.uses if self.is_unsigned else bool(layer.products))
            case "lstm":
                return layer.partner is not None
            case "half":
                return layer.products == layer.uses and all(has_constant_bias(use.node) for use in layer.uses)
            case "blocks":
                return is_matrix and all(use.role != "other" for use in layer.uses)
        return True


class Choice(NamedTuple):
    """What is done to one layer."""

    form: Form
    evened: bool = False
    """Whether each input channel is divided by a factor, by which its weights are multiplied."""


STATIC = Form("int8_static", "int8", "static", 13, _NEVER_SATURATES)
_DYNAMIC = Form("int8_dynamic", "int8", "dynamic", 11, _NEVER_SATURATES)
_DYNAMIC_UNSIGNED = Form("uint8_dynamic", "int8", "dynamic", 11, is_unsigned=True)
_INT8_WEIGHTS = Form("int8_weights", "int8", "cast", 7)
_INT8_BLOCKS = Form("int8_blocks", "int8", "cast", 10, block=64)
_INT4_BLOCKS = Form("int4_blocks", "int4", "cast", 21, limit=7, block=32)
FLOAT16_WEIGHTS = Form("float16_weights", "float16", "cast", 7)
FLOAT16 = Form("float16", "float16", "half", 7)


def allowed_forms(spec: CompressSpec, *, for_onnxruntime: bool, has_samples: bool) -> list[Form]:
    """Returns the forms that the spec allows. Of several with one name, a layer gets the first that it can have."""
    blocks = [_INT8_BLOCKS, _INT4_BLOCKS]
    if for_onnxruntime:  # it computes a constant's Cast once when it loads the model, but DequantizeLinear in each run
        preferred = [replace(form, kernel="blocks", opset=10) for form in blocks]
    else:
        preferred = [
            replace(form, kernel="dequantize", opset=21 if form.block else 13) for form in [_INT8_WEIGHTS, *blocks]
        ]
    forms = [*preferred, _INT8_WEIGHTS, FLOAT16_WEIGHTS]
    if spec.goal == "size":  # ONNX Runtime's CPU provider computes float16 in float32, so only other engines gain
        forms += [*blocks, FLOAT16] if has_samples and not for_onnxruntime else blocks
    else:
        signed = [STATIC, _DYNAMIC] if has_samples else [_DYNAMIC]
        forms += [replace(form, limit=127) for form in signed] if spec.full_range else [*signed, _DYNAMIC_UNSIGNED]
        if for_onnxruntime:
            forms += [replace(form, kernel="lstm", opset=7) for form in forms if form.kernel == "dynamic"]
    return [form for form in forms if form.type in spec.types]
