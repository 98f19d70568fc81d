"""The ops of ONNX's machine-learning domain, and the ops that ONNX Runtime adds in `com.microsoft`."""

from graphmill.engine.ops.entries import by_op, entry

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
