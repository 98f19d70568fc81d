"""Converts products, pools, normalizations, recurrent layers and attention."""

from graphmill.engine.ir import Value
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.rules.opsets.downgrades.declaring import Downgrade, before
from graphmill.engine.shapes import rank_of, shape_of
from graphmill.engine.shapes.functions.convolutions import DROPS_PADDING_WINDOWS, POOLS

_INITIAL_STATE_PORTS = (5, 6)


@before(29, "Gemm")
def _gemm_of_matrices(change: Downgrade) -> None:
    """Uses MatMul for a first operand that is not a matrix, and drops a bias that `beta=0` switches off."""
    attrs, (left, right, bias) = change.node.attrs, map(change.node.input, range(3))
    if attrs.get("beta") == 0:
        bias = ABSENT
    if (rank := len(change.need_shape(left))) == 2:
        change.edit(left, right, bias)
        return

    def scaled(value: Value, name: str) -> Value:
        factor, dtype = attrs.get(name, 1), change.need_dtype(left)
        if "int" in dtype and factor % 1:
            change.refuse(f"a fraction as the {name!r} of integers")
        return value if factor == 1 else change.op("Mul", value, change.rewrite.constant(factor, dtype))

    if attrs.get("transA") and rank > 1:
        left = change.op("Transpose", left, perm=[*range(rank - 2), rank - 1, rank - 2])
    if attrs.get("transB"):
        right = change.op("Transpose", right, perm=[1, 0])
    product = scaled(change.op("MatMul", left, right), "alpha")
    change.replace(product if bias is ABSENT else change.op("Add", product, scaled(bias, "beta")))


@before(11, "Gemm")
def _gemm_with_bias(change: Downgrade) -> None:
    if change.node.input(2) is ABSENT:
        change.edit(*change.node.inputs[:2], change.rewrite.constant([0], change.need_dtype(change.data)))


@before(11, "ConvTranspose")
def _computed_padding(change: Downgrade) -> None:
    if "output_shape" in change.node.attrs or change.node.attrs.get("auto_pad", "").startswith("SAME"):
        change.refuse("computed padding, whose odd element went to the other side before")


@before(DROPS_PADDING_WINDOWS, *POOLS)
def _window_in_the_padding(change: Downgrade) -> None:
    """Rounds down instead of up where the last window starts in the padding. The older op keeps such a window."""
    attrs = change.node.attrs
    if not attrs.get("ceil_mode") or attrs.get("auto_pad", "").startswith("SAME"):
        return
    count = len(attrs["kernel_shape"])
    pads, ones = attrs.get("pads", [0] * 2 * count), [1] * count
    windows = zip(attrs["kernel_shape"], attrs.get("dilations", ones), attrs.get("strides", ones), strict=True)
    spans = [((kernel - 1) * dilation + 1, stride) for kernel, dilation, stride in windows]
    if all(pads[count + axis] + stride <= span for axis, (span, stride) in enumerate(spans)):
        return
    is_dropped = []
    for axis, (span, stride) in enumerate(spans):
        padding_start = pads[axis] + change.need_length(change.data, 2 + axis)
        whole_steps, rest = divmod(padding_start + pads[count + axis] - span, stride)
        if rest:
            is_dropped.append((whole_steps + 1) * stride >= padding_start)
    if any(is_dropped) and not all(is_dropped):
        change.refuse("a last window that starts in the padding of only some axes")
    if any(is_dropped):
        change.edit(ceil_mode=None)


@before(19, "AveragePool")
@before(18, "LpPool")
@before(10, "MaxPool")
def _dense_window(change: Downgrade) -> None:
    if all(dilation == 1 for dilation in change.node.attrs.get("dilations", ())):
        change.edit(dilations=None)


@before(29, "MeanVarianceNormalization")
def _standardize(change: Downgrade) -> None:
    """Writes the op out, because the older one has no epsilon in ONNX Runtime, and gives NaN for equal elements."""
    attrs, dtype = change.node.attrs, change.need_dtype(change.data)
    wide, axes = "float64" if dtype == "float64" else "float32", attrs.get("axes", [0, 2, 3]) or None
    data = change.cast(change.data, wide)
    centered = change.op("Sub", data, change.op("ReduceMean", data, axes=axes))
    deviation = change.op("Sqrt", change.op("ReduceMean", change.op("Mul", centered, centered), axes=axes))
    divisor = change.op("Add", deviation, change.rewrite.constant(attrs.get("epsilon", 1e-9), wide))
    change.replace(change.cast(change.op("Div", centered, divisor), dtype))


@before(14, "GRU", "LSTM", "RNN")
def _time_major(change: Downgrade) -> None:
    """Transposes batch-major inputs and outputs, since the older op has time as its first axis."""
    node = change.node
    if not node.attrs.get("layout"):
        return

    def swapped(value: Value) -> Value:
        return value if value is ABSENT else change.op("Transpose", value, perm=[1, 0, 2])

    inputs = [swapped(v) if port in (0, *_INITIAL_STATE_PORTS) else v for port, v in enumerate(node.inputs)]
    steps, *states = change.rewrite.for_opset(node, *inputs, outputs=len(node.outputs), layout=None).outputs
    change.replace(change.op("Transpose", steps, perm=[2, 0, 1, 3]), *map(swapped, states))


@before(24, "Attention")
def _attention_with_whole_mask(change: Downgrade) -> None:
    """Refuses a mask that may be shorter than the keys. The newer op pads it, and the older one broadcasts it."""
    _, keys, _, mask, past = map(change.node.input, range(5))
    if mask is ABSENT:
        return
    key_shape, past_shape = change.need_shape(keys), shape_of(past) if past is not ABSENT else (0, 0)
    if not rank_of(mask) or past_shape is None or change.need_shape(mask)[-1] != key_shape[-2] + past_shape[-2]:
        change.refuse("a mask that may be shorter than the keys")
