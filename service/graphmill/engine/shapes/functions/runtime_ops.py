"""Shape functions of the fused and quantized ops that ONNX Runtime adds to ONNX."""

from graphmill.engine.ir import Model, Node
from graphmill.engine.ir.node import ABSENT
from graphmill.engine.ops import MICROSOFT
from graphmill.engine.shapes.facts import UNKNOWN, Fact, Shape, broadcast_shapes, dtype_of, shape_of
from graphmill.engine.shapes.functions import infers
from graphmill.engine.shapes.functions.convolutions import spatial_dims
from graphmill.engine.shapes.functions.matrices import gemm_shape, matmul_shape
from graphmill.engine.shapes.operands import axis_of, normalize_axes


@infers("SimplifiedLayerNormalization")
@infers("DequantizeLinear", domain=MICROSOFT)
def _scaled(node: Node, model: Model) -> Fact:
    """The output has the shape of the input and the dtype of the scale."""
    return Fact(dtype_of(node.inputs[1]), shape_of(node.inputs[0]))


@infers("QuantizeLinear", domain=MICROSOFT)
def _quantize(node: Node, model: Model) -> Fact:
    return Fact("uint8" if node.input(2) is ABSENT else dtype_of(node.inputs[2]), shape_of(node.inputs[0]))


@infers("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def _skip_normalization(node: Node, model: Model) -> list[Fact]:
    """The fourth output is the sum before normalizing. The two statistics are meant for training."""
    same = Fact(dtype_of(node.inputs[0]), shape_of(node.inputs[0]))
    return [same, UNKNOWN, UNKNOWN, same]


@infers("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def _quantized_binary(node: Node, model: Model) -> Fact:
    return Fact(dtype_of(node.inputs[0]), broadcast_shapes(shape_of(node.inputs[port]) for port in (0, 3)))


@infers("QLinearWhere", domain=MICROSOFT)
def _quantized_where(node: Node, model: Model) -> Fact:
    return Fact(dtype_of(node.inputs[1]), broadcast_shapes(shape_of(node.inputs[port]) for port in (0, 1, 4)))


@infers("QLinearConcat", domain=MICROSOFT)
def _quantized_concat(node: Node, model: Model) -> Fact:
    """After the output's scale and zero point, each tensor comes with its own two."""
    dtype, tensors = dtype_of(node.inputs[1]), node.inputs[2::3]
    shapes = [shape for value in tensors if (shape := shape_of(value)) is not None]
    if len(shapes) < len(tensors) or (axis := axis_of(node, len(shapes[0]))) is None:
        return Fact(dtype)
    return Fact(dtype, (*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :]))


@infers("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def _fused_matmul(node: Node, model: Model) -> Fact:
    return Fact(dtype_of(node.inputs[0]), matmul_shape(_transposed(node, 0, "A"), _transposed(node, 1, "B")))


def _transposed(node: Node, port: int, letter: str) -> Shape | None:
    """Returns the shape of an operand after the transposes that are fused into the product."""
    shape = shape_of(node.inputs[port])
    if shape is None or len(shape) < 2:
        return shape
    if node.attrs.get(f"transBatch{letter}"):
        shape = (*shape[1:-1], shape[0], shape[-1])
    return (*shape[:-2], shape[-1], shape[-2]) if node.attrs.get(f"trans{letter}") else shape


@infers("DynamicQuantizeMatMul", "MatMulIntegerToFloat", domain=MICROSOFT)
def _dequantized_matmul(node: Node, model: Model) -> Fact:
    return Fact(dtype_of(node.inputs[2]), matmul_shape(shape_of(node.inputs[0]), shape_of(node.inputs[1])))


@infers("MatMulNBits", "MatMulBnb4", domain=MICROSOFT)
def _packed_matmul(node: Node, model: Model) -> Fact:
    left = shape_of(node.inputs[0])
    return Fact(
        dtype_of(node.inputs[0]), (*left[:-1], node.attrs["N"]) if left and node.attrs.get("transB", 1) else None
    )


@infers("QGemm", domain=MICROSOFT)
def _quantized_gemm(node: Node, model: Model) -> Fact:
    dtype = "float32" if node.input(8) is ABSENT else dtype_of(node.inputs[8])
    return Fact(dtype, gemm_shape(node, shape_of(node.inputs[0]), shape_of(node.inputs[3])))


@infers("QLinearConv")
@infers("QLinearConv", domain=MICROSOFT)
def _quantized_conv(node: Node, model: Model) -> Fact | None:
    data, weight = _channels_first(node), shape_of(node.inputs[3])
    if data is None or weight is None:
        return None
    shape = (data[0], weight[0], *spatial_dims(node, data[2:], weight[2:]))
    return Fact(dtype_of(node.inputs[7]), _in_layout(node, shape))


@infers("NhwcMaxPool", "QLinearAveragePool", "QLinearGlobalAveragePool", domain=MICROSOFT)
def _quantized_pool(node: Node, model: Model) -> Fact:
    if (data := _channels_first(node)) is None:
        return Fact(dtype_of(node.inputs[0]))
    sizes = [1] * len(data[2:]) if "Global" in node.op else spatial_dims(node, data[2:], node.attrs["kernel_shape"])
    return Fact(dtype_of(node.inputs[0]), _in_layout(node, (*data[:2], *sizes)))


def _has_channels_last(node: Node) -> bool:
    return node.op.startswith("Nhwc") or bool(node.attrs.get("channels_last"))


def _channels_first(node: Node) -> Shape | None:
    shape = shape_of(node.inputs[0])
    return (shape[0], shape[-1], *shape[1:-1]) if shape and _has_channels_last(node) else shape


def _in_layout(node: Node, shape: Shape) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if _has_channels_last(node) else shape


@infers("GatherBlockQuantized", domain=MICROSOFT)
def _quantized_gather(node: Node, model: Model) -> Fact:
    dtype, data, indices = dtype_of(node.inputs[2]), shape_of(node.inputs[0]), shape_of(node.inputs[1])
    axes = normalize_axes([node.attrs.get("gather_axis", 0)], len(data or ()))
    if data is None or indices is None or axes is None or dtype_of(node.inputs[0]) is None:
        return Fact(dtype)
    if dtype_of(node.inputs[0]) == "uint8":  # each byte of the last axis holds several elements
        data = (*data[:-1], data[-1] * (8 // node.attrs.get("bits", 4)))
    return Fact(dtype, (*data[: axes[0]], *indices, *data[axes[0] + 1 :]))


@infers("DynamicQuantizeLSTM", domain=MICROSOFT)
def _quantized_lstm(node: Node, model: Model) -> list[Fact] | None:
    if (data := shape_of(node.inputs[0])) is None:
        return None
    state = (2 if node.attrs.get("direction") == "bidirectional" else 1, data[1], node.attrs["hidden_size"])
    return [Fact("float32", shape) for shape in ((data[0], *state), state, state)]


@infers("CDist", domain=MICROSOFT)
def _distances(node: Node, model: Model) -> Fact:
    left, right = map(shape_of, node.inputs)
    return Fact(dtype_of(node.inputs[0]), (left[0], right[0]) if left and right else None)
