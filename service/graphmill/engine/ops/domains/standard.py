"""The ops of ONNX: the standard ones, those for classical machine learning, and those that ONNX Runtime adds.

An op that is not listed has unknown effects, so no rule folds, merges or drops it. A numpy kernel is listed only where
IEEE 754 or two's complement fixes every bit of the result, or where it repeats ONNX Runtime's own arithmetic. Constant
folding runs the other ops in ONNX Runtime.
"""

from typing import Any

import numpy as np

from graphmill.engine.ops import approximations
from graphmill.engine.ops import numpy_kernels as kernels
from graphmill.engine.ops.entries import Operand, OpInfo, by_op, entry
from graphmill.engine.ops.entries import Trait as T
from graphmill.engine.ops.numpy_kernels import binary, unary

_UP_TO_FLOAT32 = frozenset({"float16", "float32"})
_UP_TO_FLOAT64 = _UP_TO_FLOAT32 | {"float64"}
_AXES_FROM_13 = (Operand("axes", 1, since=13),)
_AXES_FROM_18 = (Operand("axes", 1, since=18),)
_CLIP_BOUNDS = (Operand("min", 1, since=11, dtype=None), Operand("max", 2, since=11, dtype=None))
_PAD_OPERANDS = (
    Operand("pads", 1, since=11),
    Operand("value", 2, since=11, dtype=None),
    Operand("axes", 3, since=18, was_attribute=False),
)
_SLICE_OPERANDS = (
    Operand("starts", 1, since=10),
    Operand("ends", 2, since=10),
    Operand("axes", 3, since=10),
    Operand("steps", 4, since=10, was_attribute=False),
)


def _unary(*traits: T, flops: int = 1, **fields: Any) -> OpInfo:
    return entry(T.UNARY, *traits, flops=flops, **fields)


def _broadcasting(*traits: T, **fields: Any) -> OpInfo:
    return entry(T.BROADCASTING, *traits, flops=1, **fields)


def _comparison(*traits: T, **fields: Any) -> OpInfo:
    return _broadcasting(T.COMPARISON, T.DISCONTINUOUS, *traits, **fields)


def _moves_data(*traits: T, **fields: Any) -> OpInfo:
    return entry(T.MOVES_DATA, T.PRESERVES_INTEGERS, *traits, flops=0, **fields)


STANDARD_OPS = by_op(
    {
        # Elementwise ops with one data input
        "Abs": _unary(T.NEVER_NEGATIVE, T.PRESERVES_INTEGERS),
        "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Sin Sinh Tan": _unary(),
        "BitwiseNot Celu Elu Erf IsNaN LeakyRelu Log Mish Selu Softplus Softsign Swish": _unary(),
        "Cast": _unary(T.PRESERVES_INTEGERS, flops=0),
        "Ceil": _unary(T.DISCONTINUOUS, T.ROUNDS_TO_INTEGER, kernel=unary(np.ceil)),
        "Clip": _unary(T.PRESERVES_INTEGERS, operands=_CLIP_BOUNDS),
        "Exp": _unary(T.NEVER_NEGATIVE, kernel=approximations.exp),
        "Floor": _unary(T.DISCONTINUOUS, T.ROUNDS_TO_INTEGER, kernel=unary(np.floor)),
        "Gelu": _unary(flops=5, runtime_dtypes=_UP_TO_FLOAT32),
        "HardSigmoid": _unary(T.NEVER_NEGATIVE, flops=3, runtime_dtypes=_UP_TO_FLOAT32),
        "HardSwish": _unary(flops=4, runtime_dtypes=_UP_TO_FLOAT32),
        "IsInf Shrink Sign ThresholdedRelu": _unary(T.DISCONTINUOUS),
        "Neg": _unary(T.PRESERVES_INTEGERS, kernel=unary(np.negative)),
        "Not": _unary(kernel=unary(np.logical_not)),
        "Reciprocal": _unary(kernel=unary(np.reciprocal)),
        "Relu Sigmoid": _unary(T.NEVER_NEGATIVE),
        "Round": _unary(T.DISCONTINUOUS, T.ROUNDS_TO_INTEGER),
        "Sqrt": _unary(kernel=unary(np.sqrt)),
        "Tanh": _unary(kernel=approximations.tanh),
        # Elementwise ops that broadcast
        "Add": _broadcasting(T.COMMUTATIVE, T.PRESERVES_INTEGERS, kernel=binary(np.add)),
        "And": _broadcasting(T.COMMUTATIVE, kernel=binary(np.logical_and)),
        "BitShift Mean Pow Sum": _broadcasting(),
        "BitwiseAnd BitwiseOr BitwiseXor Xor": _broadcasting(T.COMMUTATIVE),
        "Div": _broadcasting(kernel=kernels.divide_floats),
        "Max Min": _broadcasting(T.PRESERVES_INTEGERS),  # the order of the inputs decides between 0.0 and -0.0
        "Mod": _broadcasting(T.DISCONTINUOUS),
        "Mul": _broadcasting(T.COMMUTATIVE, T.PRESERVES_INTEGERS, kernel=binary(np.multiply)),
        "Or": _broadcasting(T.COMMUTATIVE, kernel=binary(np.logical_or)),
        "Sub": _broadcasting(T.PRESERVES_INTEGERS, kernel=binary(np.subtract)),
        "Where": _broadcasting(T.PRESERVES_INTEGERS, kernel=lambda attrs, mask, a, b: np.where(mask, a, b)),
        "Equal": _comparison(T.COMMUTATIVE, kernel=binary(np.equal)),
        "Greater": _comparison(kernel=binary(np.greater)),
        "Less": _comparison(kernel=binary(np.less)),
        "GreaterOrEqual LessOrEqual": _comparison(),
        # Ops that move data
        "Concat": _moves_data(kernel=lambda attrs, *parts: np.concatenate(parts, attrs.get("axis", 1))),
        "DepthToSpace SpaceToDepth Tile": _moves_data(),
        "Expand": _moves_data(kernel=kernels.expand),
        "Flatten": _moves_data(T.VIEW),
        "Gather": _moves_data(T.INDEXING, kernel=lambda attrs, x, indices: x.take(indices, attrs.get("axis", 0))),
        "GatherElements GatherND": _moves_data(T.INDEXING),
        "Identity": _moves_data(T.IDENTITY),
        "Pad": entry(T.MOVES_DATA, flops=0, operands=_PAD_OPERANDS),
        "Reshape": _moves_data(T.VIEW, operands=(Operand("shape", 1, since=5),)),
        "Slice": _moves_data(T.INDEXING, operands=_SLICE_OPERANDS),
        "Split": _moves_data(operands=(Operand("split", 1, since=13),)),
        "Squeeze Unsqueeze": _moves_data(T.VIEW, operands=_AXES_FROM_13),
        "Transpose": _moves_data(kernel=kernels.transpose),
        # Reductions and normalizations
        "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp": entry(T.REDUCTION, operands=_AXES_FROM_18),
        "ReduceMean ReduceMin ReduceProd ReduceSumSquare": entry(T.REDUCTION, operands=_AXES_FROM_18),
        "ReduceMax": entry(T.REDUCTION, T.PRESERVES_INTEGERS, operands=_AXES_FROM_18),
        "ReduceSum": entry(T.REDUCTION, T.PRESERVES_INTEGERS, operands=_AXES_FROM_13),
        "Hardmax": entry(T.SOFTMAX_LIKE, T.KEEPS_SHAPE),
        "LogSoftmax": entry(T.SOFTMAX_LIKE, T.KEEPS_SHAPE, flops=5),
        "Softmax": entry(T.SOFTMAX_LIKE, T.KEEPS_SHAPE, T.NEVER_NEGATIVE, flops=5),
        "BatchNormalization": entry(flops=2),
        "InstanceNormalization": entry(T.KEEPS_SHAPE, flops=7),
        "LayerNormalization": entry(flops=7),
        "RMSNormalization": entry(flops=4),
        # Constants, shapes and control flow
        "Constant": entry(T.CONSTANT, T.TASKLESS, flops=0),
        "ConstantOfShape": entry(flops=0, kernel=kernels.constant_of_shape),
        "Shape Size": entry(T.READS_SHAPE_ONLY, flops=0),
        "If": entry(T.CONTROL_FLOW, T.BRANCH, flops=0),
        "Loop Scan": entry(T.CONTROL_FLOW, flops=0),
        # Random ops. Dropout is random only in training mode, which `effects.effect_of` checks.
        "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike": entry(T.RANDOM),
        "Dropout": entry(flops=0, operands=(Operand("ratio", 1, since=12, dtype="float32"),)),
        # Other ops
        "CumSum": entry(T.KEEPS_SHAPE, T.PRESERVES_INTEGERS),
        "DFT": entry(operands=(Operand("axis", 2, since=20),)),
        "AveragePool Conv ConvTranspose GlobalAveragePool MatMul MaxPool": entry(T.QUANTIZABLE),
        "Gemm": entry(T.QUANTIZABLE, runtime_dtypes=_UP_TO_FLOAT64, last_version=13),  # from 29, A has any rank
        "LRN ScatterElements ScatterND Trilu": entry(T.KEEPS_SHAPE),
        "NonZero OneHot Range": entry(T.DISCONTINUOUS),
        "TopK": entry(operands=(Operand("k", 1, since=10, wrap_in_list=True),)),
        "Upsample": entry(operands=(Operand("scales", 1, since=9, dtype="float32"),)),
        # Ops of which the engine knows only that they are pure
        """
        AffineGrid ArgMax ArgMin Attention BitCast BlackmanWindow CastLike CausalConvWithState CenterCropPad Col2Im
        Compress ConcatFromSequence ConvInteger CumProd DeformConv DequantizeLinear DequantizePacked Det
        DynamicQuantizeLinear Einsum Expm1 EyeLike GeGLU GlobalLpPool GlobalMaxPool GridSample GroupedMatMul
        GroupNormalization GRU HammingWindow HannWindow ImageDecoder LinearAttention Log1p LogCumSumExp LpNormalization
        LpPool LSTM MatMulInteger MaxRoiPool MaxUnpool MeanVarianceNormalization MelWeightMatrix
        NegativeLogLikelihoodLoss NonMaxSuppression Optional OptionalGetElement OptionalHasElement Pack PRelu
        QLinearConv QLinearMatMul QuantizeLinear RegexFullMatch Resize ReverseSequence RNN RoiAlign RotaryEmbedding
        Scatter SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength SequenceMap
        SoftmaxCrossEntropyLoss SplitToSequence STFT StringConcat StringNormalizer StringSplit SwiGLU TensorScatter
        TfIdfVectorizer Unique Unpack
        """: entry(),
    }
)

ML_OPS = by_op(
    {
        "ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer Imputer": entry(),
        "LabelEncoder Normalizer OneHotEncoder Scaler ZipMap": entry(),
        "LinearClassifier LinearRegressor SVMClassifier SVMRegressor": entry(),
        "TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor": entry(),
    }
)

MICROSOFT_OPS = by_op(
    {
        "Attention EmbedLayerNormalization RotaryEmbedding": entry(),
        "BiasGelu FastGelu Gelu QuickGelu": entry(),
        "DequantizeLinear DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits QuantizeLinear": entry(),
        "FusedConv FusedGemm FusedMatMul": entry(),
        "CDist GatherBlockQuantized Inverse MatMulBnb4 NhwcMaxPool TransposeMatMul Trilu": entry(),
        "DynamicQuantizeLSTM QAttention QEmbedLayerNormalization QGemm QLinearConv": entry(),
        "QLinearAdd QLinearConcat QLinearLeakyRelu QLinearMul QLinearSigmoid QLinearSoftmax QLinearWhere": entry(),
        "QLinearAveragePool QLinearGlobalAveragePool": entry(),
        "SkipLayerNormalization SkipSimplifiedLayerNormalization": entry(),
    }
)
