"""The version changes that need no conversion. A change that is neither here nor has a conversion is refused.

Each of them only reworded the definition, allowed other dtypes, or added an optional input, an optional output or an
attribute whose default keeps the old meaning. The schemas show whether a node uses one of those.
"""

_ANY_DTYPE = "Constant ConstantOfShape Flatten Identity If Loop Pad Reshape Scan Shape Size Squeeze Transpose Unsqueeze"
_OPS_BY_VERSION = {
    29: "CausalConvWithState GatherND LinearAttention",
    28: """Cast Celu Compress DepthToSpace DequantizeLinear Einsum OneHot Optional OptionalGetElement OptionalHasElement
        QuantizeLinear ReduceLogSum ReduceLogSumExp ReverseSequence Unique""",
    27: "Range",
    25: f"{_ANY_DTYPE} Attention Cast CastLike DequantizeLinear QuantizeLinear",
    24: f"{_ANY_DTYPE} DequantizeLinear QuantizeLinear SplitToSequence TopK",
    23: f"{_ANY_DTYPE} Cast CastLike",
    22: """Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det Dropout Elu EyeLike GRU
        GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample HardSigmoid HardSwish InstanceNormalization LSTM
        LpNormalization MaxRoiPool MaxUnpool Mish Multinomial NegativeLogLikelihoodLoss RNN RandomNormal
        RandomNormalLike RandomUniform RandomUniformLike RoiAlign Round Selu Sin Sinh Softplus Softsign Tan
        ThresholdedRelu""",
    21: f"{_ANY_DTYPE} Cast CastLike QLinearMatMul",
    20: "ConstantOfShape IsInf IsNaN ReduceMax ReduceMin",
    19: "Constant DequantizeLinear Equal Identity If Loop Reshape Scan Shape Size",
    16: "GreaterOrEqual LeakyRelu LessOrEqual PRelu Scan ScatterElements ScatterND Where",
    15: "BatchNormalization Pow",
    14: "Add BatchNormalization CumSum Div Mul Relu Sub",
    13: """Abs Add ArgMax ArgMin Cast Ceil Clip Concat Constant DepthToSpace Div Dropout Equal Erf Exp Expand Flatten
        Floor Gather GatherElements GatherND Gemm Greater Identity IsNaN LRN Less Log MatMul Max Mean
        MeanVarianceNormalization Min Mod Mul Neg NegativeLogLikelihoodLoss NonZero Pad Pow Reciprocal ReduceL1 ReduceL2
        ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare Relu Reshape
        ScatterElements ScatterND Shape Sigmoid Sign Size Slice SoftmaxCrossEntropyLoss SpaceToDepth Sqrt Sub Sum Tanh
        Tile Transpose""",
    12: "Clip GatherND Max MaxPool Min ReduceMax ReduceMin",
    11: "AveragePool Constant Conv DepthToSpace Equal LpPool MaxPool MaxUnpool NonMaxSuppression",
    10: "AveragePool Dropout",
    9: "BatchNormalization Cast Constant Flatten Gemm Greater Less MatMul PRelu",
    8: "MaxPool",
}
COMPATIBLE = frozenset((op, version) for version, ops in _OPS_BY_VERSION.items() for op in ops.split())
