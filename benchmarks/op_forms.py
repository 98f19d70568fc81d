"""Models of one node. Each op has a plain form, and variants that differ from it in one respect."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  gives numpy the name bfloat16
import numpy as np
import onnx
from onnx import helper, numpy_helper

DTYPES = "float32", "float16", "bfloat16", "float64", "int64", "int32", "int8", "uint8", "bool"
_SHAPES = [(), (8,), (4, 8), (2, 4, 8), (2, 4, 6, 8), (2, 4, 2, 6, 8), (2, 4, 2, 2, 2, 4)]
_ANY, _SPATIAL = (1, 2, 3, 4, 5, 6), (3, 4, 5)


class Fed(NamedTuple):
    """An input that is no constant. By default it has the dtype that is being tried."""

    shape: tuple[int, ...]
    dtype: str | None = None


class Op(NamedTuple):
    operands: Callable[[tuple[int, ...]], list[Any]] = lambda s: [Fed(s)]
    """Gives the inputs for a first input of this shape. A float array takes the dtype that is being tried."""
    ranks: tuple[int, ...] = _ANY
    attributes: Callable[[tuple[int, ...]], dict[str, Any]] = lambda s: {}
    choices: dict[str, list[Any]] = {}
    """Values of attributes. The first is the plain form's. `[2]` stands for a 2 on each spatial axis."""
    outputs: tuple[int, ...] = (1,)
    opset: int = 20
    dtype: str = "float32"


class Variant(NamedTuple):
    op: str
    respect: str
    """`plain`, `dtypes`, `ranks`, `computed`, `outputs`, or the name of an attribute."""
    value: Any
    model: onnx.ModelProto


def weights(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(0.5, 1.5, shape)


def ints(*values: int) -> np.ndarray:
    return np.array(values, "int64")


def _two(s):
    return [Fed(s), Fed(s)]


def _window(s):
    return {"kernel_shape": [2] * (len(s) - 2)}


def _recurrent(gates: int, **choices: list[Any]) -> Op:
    return Op(
        lambda s: [Fed(s), weights(1, gates * 3, s[2]), weights(1, gates * 3, 3), weights(1, gates * 6)],
        (3,),
        lambda s: {"hidden_size": 3},
        {"direction": ["forward", "reverse"], "layout": [0, 1], **choices},
    )


def _all(names: str, op: Op) -> dict[str, Op]:
    return dict.fromkeys(names.split(), op)


_POINTWISE = 4, 5, 6
_AUTO_PAD = {"auto_pad": ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]}
_POOL = {"dilations": [[1], [2]], "ceil_mode": [0, 1], **_AUTO_PAD}
_SCATTER = {"reduction": ["none", "add", "mul", "max", "min"]}
_SCALE, _ZERO, _SIGNED_ZERO = np.float32(0.1), np.uint8(3), np.int8(0)
OPS = {
    **_all("Abs Acos Acosh Asin Asinh Atan Atanh Ceil Celu Cos Cosh Elu Erf Exp Floor", Op(ranks=_POINTWISE)),
    **_all("HardSigmoid HardSwish IsInf IsNaN LeakyRelu Log Mish Neg Reciprocal Relu Round", Op(ranks=_POINTWISE)),
    **_all("Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh ThresholdedRelu", Op(ranks=_POINTWISE)),
    **_all("Add Sub Mul Div Pow Max Min Mean Sum", Op(_two, _POINTWISE)),
    **_all("Equal Greater GreaterOrEqual Less LessOrEqual", Op(_two, _POINTWISE)),
    **_all("And Or Xor", Op(_two, _POINTWISE, dtype="bool")),
    **_all("BitwiseAnd BitwiseOr BitwiseXor", Op(_two, _POINTWISE, dtype="int32")),
    **_all("Flatten Transpose Identity NonZero Shape Size", Op()),
    **_all("Softmax LogSoftmax Hardmax", Op(choices={"axis": [-1, 1]})),
    **_all("ArgMax ArgMin", Op(attributes=lambda s: {"axis": -1}, choices={"select_last_index": [0, 1]})),
    **_all("GlobalAveragePool GlobalMaxPool GlobalLpPool", Op(ranks=_SPATIAL)),
    **_all("ReduceMax ReduceMin ReduceMean ReduceSum ReduceProd ReduceL1", Op(lambda s: [Fed(s), ints(-1)])),
    **_all("ReduceL2 ReduceLogSum ReduceLogSumExp ReduceSumSquare", Op(lambda s: [Fed(s), ints(-1)])),
    "Attention": Op(
        lambda s: [Fed((1, 2, 16, 64))] * 3,
        (4,),
        choices={"is_causal": [0, 1], "softcap": [0.0, 5.0]},
        opset=23,
        dtype="float16",
    ),
    "AveragePool": Op(ranks=_SPATIAL, attributes=_window, choices={**_POOL, "count_include_pad": [0, 1]}),
    "BatchNormalization": Op(lambda s: [Fed(s), *[weights(s[1])] * 4], (2, 3, 4, 5)),
    "BitShift": Op(_two, _POINTWISE, choices={"direction": ["LEFT", "RIGHT"]}, dtype="uint8"),
    "BitwiseNot": Op(ranks=_POINTWISE, dtype="int32"),
    "Cast": Op(ranks=_POINTWISE, attributes=lambda s: {"to": onnx.TensorProto.FLOAT16}),
    "CenterCropPad": Op(lambda s: [Fed(s), ints(*(size - 1 for size in s))], (3, 4)),
    "Clip": Op(lambda s: [Fed(s), np.array(0.0), np.array(5.0)], _POINTWISE),
    "Col2Im": Op(lambda s: [Fed((1, 4, 9)), ints(4, 4), ints(2, 2)], (3,)),
    "Compress": Op(lambda s: [Fed(s), Fed(s[:1], "bool")], (2, 4), lambda s: {"axis": 0}),
    "Concat": Op(_two, attributes=lambda s: {"axis": -1}),
    "Conv": Op(
        lambda s: [Fed(s), weights(4, s[1], *[1] * (len(s) - 3), 3), weights(4)],
        _SPATIAL,
        choices={"dilations": [[1], [2]], **_AUTO_PAD},
    ),
    "ConvInteger": Op(lambda s: [Fed(s), np.ones((4, s[1], 3, 3), "uint8")], (4,), dtype="uint8"),
    "ConvTranspose": Op(
        lambda s: [Fed(s), weights(s[1], 4, *[2] * (len(s) - 2)), weights(4)],
        _SPATIAL,
        lambda s: {"strides": [2] * (len(s) - 2)},
        {"dilations": [[1], [2]], **_AUTO_PAD},
    ),
    "CumSum": Op(lambda s: [Fed(s), np.array(len(s) - 1)], choices={"exclusive": [0, 1], "reverse": [0, 1]}),
    "DeformConv": Op(lambda s: [Fed(s), weights(4, 4, 1, 1), Fed((2, 2, 6, 8))], (4,)),
    "DepthToSpace": Op(ranks=(4,), attributes=lambda s: {"blocksize": 2}, choices={"mode": ["DCR", "CRD"]}),
    "Det": Op(lambda s: [Fed((2, 3, 3))], (3,)),
    "DFT": Op(lambda s: [Fed((2, 8, 1))], (3,), choices={"onesided": [0, 1]}),
    "Dropout": Op(ranks=_POINTWISE),
    "DynamicQuantizeLinear": Op(ranks=(4,), outputs=(3,)),
    "Einsum": Op(_two, (4,), lambda s: {"equation": "bhqc,bhkc->bhqk"}),
    "Expand": Op(lambda s: [Fed((*s[:-1], 1)), ints(*s)]),
    "EyeLike": Op(ranks=(2,)),
    "Gather": Op(lambda s: [Fed(s), ints(1, 0, 1)]),
    "GatherElements": Op(lambda s: [Fed(s), np.ones(s, "int64")]),
    "GatherND": Op(lambda s: [Fed(s), np.ones((s[0], 1), "int64")], choices={"batch_dims": [0, 1]}),
    "Gelu": Op(ranks=_POINTWISE, choices={"approximate": ["none", "tanh"]}),
    "Gemm": Op(
        lambda s: [Fed((8, 8)), weights(8, 8), weights(8)],
        (2,),
        choices={"alpha": [1.0, 0.5], "beta": [1.0, 0.5], "transA": [0, 1], "transB": [0, 1]},
    ),
    "GridSample": Op(
        lambda s: [Fed(s), Fed((s[0], *s[2:], len(s) - 2))],
        (4, 5),
        choices={"mode": ["linear", "nearest", "cubic"], "padding_mode": ["zeros", "border", "reflection"]},
    ),
    "GroupNormalization": Op(
        lambda s: [Fed(s), weights(4), weights(4)], _SPATIAL, lambda s: {"num_groups": 2}, opset=21
    ),
    "GRU": _recurrent(3, linear_before_reset=[1, 0]),
    "InstanceNormalization": Op(lambda s: [Fed(s), weights(4), weights(4)], _SPATIAL),
    "LayerNormalization": Op(lambda s: [Fed(s), weights(s[-1]), weights(s[-1])], outputs=(1, 3)),
    "LpNormalization": Op(choices={"p": [2, 1]}),
    "LpPool": Op(ranks=_SPATIAL, attributes=_window, choices={**_POOL, "p": [2, 1, 3]}),
    "LRN": Op(ranks=_SPATIAL, attributes=lambda s: {"size": 3}),
    "LSTM": _recurrent(4, input_forget=[0, 1]),
    "MatMul": Op(lambda s: [Fed(s), weights(s[-1], 5)]),
    "MatMulInteger": Op(lambda s: [Fed(s), np.ones((s[-1], 5), "int8")], (2, 3), dtype="uint8"),
    "MaxPool": Op(ranks=_SPATIAL, attributes=_window, choices=_POOL, outputs=(1, 2)),
    "MeanVarianceNormalization": Op(ranks=(4,), attributes=lambda s: {"axes": [0, 2, 3]}),
    "Mod": Op(_two, _POINTWISE, choices={"fmod": [0, 1]}, dtype="int32"),
    "NonMaxSuppression": Op(lambda s: [Fed((1, 6, 4)), Fed((1, 2, 6)), ints(3), np.float32([0.5])], (3,)),
    "Not": Op(ranks=_POINTWISE, dtype="bool"),
    "OneHot": Op(lambda s: [Fed(s), np.array(5), np.float32([0, 1])], (1, 2, 3, 4), dtype="int64"),
    "Pad": Op(
        lambda s: [Fed(s), ints(*[0] * (len(s) - 1), 1, *[0] * (len(s) - 1), 1), np.array(0.0)],
        choices={"mode": ["constant", "reflect", "edge", "wrap"]},
    ),
    "PRelu": Op(lambda s: [Fed(s), weights(s[-1])], _POINTWISE),
    "QLinearConv": Op(
        lambda s: [Fed(s), _SCALE, _ZERO, np.ones((4, 4, 3, 3), "int8"), _SCALE, _SIGNED_ZERO, _SCALE, _ZERO],
        (4,),
        dtype="uint8",
    ),
    "QLinearMatMul": Op(
        lambda s: [Fed(s), _SCALE, _ZERO, np.ones((8, 5), "int8"), _SCALE, _SIGNED_ZERO, _SCALE, _ZERO],
        (2,),
        dtype="uint8",
    ),
    "Reshape": Op(lambda s: [Fed(s), ints(2, -1)]),
    "Resize": Op(
        lambda s: [Fed(s), None, np.float32([1, 1, *[2] * (len(s) - 2)])],
        _SPATIAL,
        choices={
            "mode": ["linear", "nearest", "cubic"],
            "coordinate_transformation_mode": [
                *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"),
            ],
            "antialias": [0, 1],
        },
    ),
    "ReverseSequence": Op(lambda s: [Fed(s), Fed(s[1:2], "int64")], (2, 3, 4)),
    "RMSNormalization": Op(lambda s: [Fed(s), weights(s[-1])], opset=23),
    "RNN": _recurrent(1),
    "RoiAlign": Op(
        lambda s: [Fed(s), Fed((3, 4)), ints(0, 1, 0)],
        (4,),
        lambda s: {"sampling_ratio": 2},
        {"mode": ["avg", "max"], "coordinate_transformation_mode": ["output_half_pixel", "half_pixel"]},
    ),
    "RotaryEmbedding": Op(lambda s: [Fed(s), *[weights(2, 6, 4)] * 2], (4,), choices={"interleaved": [0, 1]}, opset=23),
    "ScatterElements": Op(lambda s: [Fed(s), np.ones((1, *s[1:]), "int64"), Fed((1, *s[1:]))], choices=_SCATTER),
    "ScatterND": Op(lambda s: [Fed(s), np.ones((1, 1), "int64"), Fed((1, *s[1:]))], choices=_SCATTER),
    "Slice": Op(lambda s: [Fed(s), ints(1), ints(4), ints(-1), ints(2)]),
    "SpaceToDepth": Op(ranks=(4,), attributes=lambda s: {"blocksize": 2}),
    "Split": Op(lambda s: [Fed(s), ints(1, s[-1] - 1)], attributes=lambda s: {"axis": -1}, outputs=(2,)),
    "Squeeze": Op(lambda s: [Fed((1, *s[1:])), ints(0)]),
    "STFT": Op(lambda s: [Fed((1, 64, 1)), np.array(8), weights(16)], (3,)),
    "Swish": Op(ranks=_POINTWISE, opset=24),
    "Tile": Op(lambda s: [Fed(s), ints(*[1] * (len(s) - 1), 2)]),
    "TopK": Op(lambda s: [Fed(s), ints(2)], choices={"largest": [1, 0], "sorted": [1, 0]}, outputs=(2,)),
    "Trilu": Op(lambda s: [Fed(s), np.array(1)], _ANY[1:], choices={"upper": [1, 0]}),
    "Unique": Op(ranks=(1, 2)),
    "Unsqueeze": Op(lambda s: [Fed(s), ints(0)], _ANY[:-1]),
    "Where": Op(lambda s: [Fed(s, "bool"), Fed(s), Fed(s)], _POINTWISE),
}


def variants(name: str) -> Iterator[Variant]:
    """Yields the plain form of an op first. Variants that ONNX does not allow are left out."""
    op = OPS[name]
    rank = 4 if 4 in op.ranks else op.ranks[0]
    operands = op.operands(_SHAPES[rank])
    changes: list[tuple[str, Any, dict[str, Any]]] = [("plain", None, {})]
    changes += [("ranks", other, {"rank": other}) for other in op.ranks if other != rank]
    if operands[0].dtype is None:  # a table's limit is on the first input
        changes += [("dtypes", dtype, {"dtype": dtype}) for dtype in DTYPES if dtype != op.dtype]
    constants = [port for port, one in enumerate(operands) if one is not None and not isinstance(one, Fed)]
    changes += [("computed", port, {"computed": port}) for port in constants]
    changes += [("outputs", count, {"outputs": count}) for count in op.outputs[1:]]
    changes += [(key, one, {"chosen": {key: one}}) for key, values in op.choices.items() for one in values[1:]]
    for respect, value, change in changes:
        try:
            model = _model(name, **{"rank": rank, "dtype": op.dtype, "outputs": op.outputs[0], **change})
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
            if respect == "plain":
                raise
        else:
            yield Variant(name, respect, value, model)


def _model(name: str, rank: int, dtype: str, outputs: int, computed: int = -1, chosen=None) -> onnx.ModelProto:
    op, shape, inputs, constants, names = OPS[name], _SHAPES[rank], [], [], []
    for port, operand in enumerate(op.operands(shape)):
        names.append("" if operand is None else f"x{port}")
        if operand is not None and not isinstance(operand, Fed):
            array = np.asarray(operand.astype(dtype) if operand.dtype == "float64" else operand)
            operand = Fed(array.shape, array.dtype.name) if port == computed else None
            constants += [] if operand else [numpy_helper.from_array(array, names[-1])]
        if operand:
            code = helper.np_dtype_to_tensor_dtype(np.dtype(operand.dtype or dtype))
            inputs.append(helper.make_tensor_value_info(names[-1], code, operand.shape))
    choices = {key: values[0] for key, values in op.choices.items()} | (chosen or {})
    attributes = {key: one * (rank - 2) if isinstance(one, list) else one for key, one in choices.items()}
    results = [f"y{port}" for port in range(outputs)]
    node = helper.make_node(name, names, results, "node", **attributes, **op.attributes(shape))
    graph = helper.make_graph([node], name, inputs, list(map(helper.make_empty_tensor_value_info, results)), constants)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", op.opset)])
    model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    del model.graph.value_info[:]
    return model
