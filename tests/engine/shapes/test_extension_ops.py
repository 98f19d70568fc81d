"""The shapes that are proved for ops outside standard ONNX are those of a real run."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.runtime.backends.onnxruntime import open_session
from graphmill.engine.runtime.protocol import UNOPTIMIZED
from graphmill.engine.shapes.functions import SHAPE_FUNCTIONS
from graphmill.engine.shapes.planning import planning_types

MS, ML = "com.microsoft", "ai.onnx.ml"


def f(*shape):
    return np.ones(shape, "float32")


def u(*shape):
    return np.ones(shape, "uint8")


def i(*shape, value=0, dtype="int32"):
    return np.full(shape, value, dtype)


def case(domain, op, *inputs, outputs=(0,), **attrs):
    return pytest.param(domain, op, inputs, outputs, attrs, id=op)


Q = f(), u()
WINDOW = {"strides": [2, 1], "pads": [1, 0, 0, 1]}
POOL = WINDOW | {"kernel_shape": [3, 2]}
SVM = {"kernel_type": "LINEAR", "kernel_params": [0.0, 0.0, 1.0]}
TREE = {"nodes_treeids": [0], "nodes_nodeids": [0], "nodes_featureids": [0], "nodes_modes": ["LEAF"]}
TREE |= {"nodes_values": [0.0], "nodes_truenodeids": [0], "nodes_falsenodeids": [0]}
ONE_LEAF = {"nodes_featureids": [0], "nodes_modes": numpy_helper.from_array(u(1)), "tree_roots": [0]}
ONE_LEAF |= {f"nodes_{side}{key}": [n] for side in ("true", "false") for key, n in (("nodeids", 0), ("leafs", 1))}
ONE_LEAF |= dict.fromkeys(("nodes_splits", "leaf_weights"), numpy_helper.from_array(f(1))) | {"leaf_targetids": [0]}
HEADS = {"num_heads": 4, "kv_num_heads": 2, "outputs": (0, 1, 2)}


def leaves(kind):
    return TREE | {f"{kind}_treeids": [0], f"{kind}_nodeids": [0], f"{kind}_ids": [0], f"{kind}_weights": [1.0]}


def svm(classes, **attrs):
    pairs = classes * (classes - 1) // 2
    attrs |= {"vectors_per_class": [1] * classes, "support_vectors": [1.0] * 2 * classes, "rho": [0.0] * pairs}
    attrs |= {"coefficients": [1.0] * classes * (classes - 1), "classlabels_ints": list(range(classes))}
    return case(ML, "SVMClassifier", f(5, 2), outputs=(0, 1), **SVM, **attrs)


def linear(rows, **labels):
    weights = {"coefficients": [1.0] * 2 * rows, "intercepts": [0.0] * rows}
    return case(ML, "LinearClassifier", f(5, 2), outputs=(0, 1), **weights, **labels)


CASES = [
    *(case(MS, op, f(2, 3, 3)) for op in ("FastGelu", "Gelu", "Inverse", "QuickGelu", "Trilu")),
    *(case(MS, op, u(2, 3), *Q, *Q) for op in ("QLinearLeakyRelu", "QLinearSigmoid")),
    *(case(MS, op, u(2, 1), *Q, u(3), *Q, *Q) for op in ("QLinearAdd", "QLinearMul")),
    case(MS, "QLinearSoftmax", u(2, 3), *Q, *Q, opset=13),
    case(MS, "QLinearWhere", i(4, 1, 1, dtype="bool"), u(2, 1), *Q, u(3), *Q, *Q),
    case(MS, "QLinearConcat", *Q, u(2, 3), *Q, u(2, 4), *Q, axis=-1),
    case(MS, "BiasGelu", f(2, 3), f(3)),
    case(MS, "RotaryEmbedding", f(1, 3, 8), i(1, 3, dtype="int64"), f(5, 2), f(5, 2)),
    case(MS, "MoE", f(3, 4), f(3, 2), f(2, 16, 4), None, f(2, 4, 8), activation_type="swiglu", swiglu_fusion=1),
    case("", "SimplifiedLayerNormalization", f(2, 3), f(3)),
    case(MS, "SkipLayerNormalization", f(2, 3, 4), f(1, 3, 4), f(4), outputs=(0, 3)),
    case(MS, "SkipSimplifiedLayerNormalization", f(2, 3, 4), f(2, 3, 4), f(4), outputs=(0, 3)),
    case(MS, "QuantizeLinear", f(2, 3), f(), i(dtype="int8")),
    case(MS, "DequantizeLinear", u(2, 3), *Q),
    case(MS, "FusedMatMul", f(4, 1, 3, 2), f(6, 5, 3), transA=1, transB=1),
    case(MS, "FusedMatMul", f(2, 6, 3), f(5, 6, 3), transBatchA=1, transBatchB=1, transB=1),
    case(MS, "FusedMatMul", f(3), f(2, 3, 5), transA=1),
    case(MS, "TransposeMatMul", f(3, 2), f(3), transA=1, transB=1),
    case(MS, "FusedGemm", f(3, 2), f(5, 3), transA=1, transB=1, activation="Relu"),
    case(MS, "DynamicQuantizeMatMul", f(4, 2, 3), u(3, 5), f(1)),
    case(MS, "MatMulIntegerToFloat", u(4, 2, 3), u(3, 5), f(1), f(1)),
    case(MS, "MatMulNBits", f(2, 3, 32), u(5, 1, 16), f(5, 1), K=32, N=5, bits=4, block_size=32),
    case(MS, "MatMulBnb4", f(2, 3, 32), u(80), f(5), K=32, N=5, quant_type=0, block_size=32),
    case(MS, "QGemm", u(2, 3), *Q, u(5, 3), *Q, transB=1),
    case(MS, "QGemm", u(2, 3), *Q, u(3, 5), *Q, None, *Q),
    case(MS, "FusedConv", f(1, 2, 8, 7), f(4, 2, 3, 2), activation="Relu", **WINDOW),
    case("", "QLinearConv", u(1, 2, 8, 7), *Q, u(4, 2, 3, 2), *Q, *Q, dilations=[2, 1], **WINDOW),
    case(MS, "QLinearConv", u(1, 8, 7, 2), *Q, u(4, 2, 3, 2), *Q, *Q, channels_last=1, **WINDOW),
    case(MS, "NhwcMaxPool", u(1, 9, 7, 2), ceil_mode=1, **POOL),
    case(MS, "QLinearAveragePool", u(1, 2, 9, 7), *Q, *Q, **POOL),
    case(MS, "QLinearAveragePool", u(1, 9, 7, 2), *Q, *Q, channels_last=1, **POOL),
    case(MS, "QLinearGlobalAveragePool", u(1, 9, 7, 2), *Q, *Q, channels_last=1),
    case(MS, "GatherBlockQuantized", u(5, 16), i(2, 3), f(5, 2), block_size=16),
    case(MS, "GatherBlockQuantized", u(5, 16), i(2, 3), f(5, 1), block_size=16, bits=8),
    case(
        *(MS, "DynamicQuantizeLSTM", f(5, 2, 3), u(2, 3, 16), u(2, 4, 16), *[None] * 5, f(2), u(2), f(2), u(2)),
        **{"hidden_size": 4, "direction": "bidirectional", "outputs": (0, 1, 2)},
    ),
    case(MS, "CDist", f(2, 3), f(5, 3), metric="euclidean"),
    case(MS, "EmbedLayerNormalization", i(2, 3), None, f(5, 4), f(6, 4), None, f(4), f(4), outputs=(0, 1, 2)),
    case(
        *(MS, "QEmbedLayerNormalization", i(2, 3), None, u(5, 4), u(6, 4), None, u(4), u(4), None),
        *(f(), f(), None, f(), f(), u(), u(), None, u(), u()),
        outputs=(0, 1),
    ),
    case(MS, "Attention", f(2, 3, 6), f(6, 16), f(16), num_heads=2, qkv_hidden_sizes=[4, 4, 8]),
    case(MS, "Attention", f(1, 3, 6), f(6, 24), f(24), None, f(2, 1, 2, 5, 4), num_heads=2, outputs=(0, 1)),
    case(MS, "QAttention", u(2, 3, 6), u(6, 24), f(24), f(), f(), num_heads=2, outputs=(0, 1)),
    case(MS, "MultiHeadAttention", f(2, 3, 8), f(2, 2, 5, 4), f(2, 2, 5, 4), num_heads=2),
    case(
        *(MS, "MultiHeadAttention", *[f(1, 3, 8)] * 3, None, None, None, *[f(1, 2, 5, 4)] * 2),
        **{"num_heads": 2, "outputs": (0, 1, 2)},
    ),
    *(
        case(MS, "GroupQueryAttention", *inputs, *[f(1, 2, room, 8)] * 2, i(1, value=5), i(value=6), **HEADS)
        for inputs, room in (((f(1, 1, 32), f(1, 1, 16), f(1, 1, 16)), 5), ((f(1, 1, 64), None, None), 9))
    ),
    case(ML, "Binarizer", f(2, 3)),
    case(ML, "Imputer", f(2, 3), imputed_value_floats=[0.0]),
    case(ML, "Normalizer", i(2, 3), norm="L1"),
    case(ML, "Scaler", i(3), offset=[0.0], scale=[1.0]),
    case(ML, "OneHotEncoder", f(2, 3), cats_int64s=[0, 1, 2, 3]),
    case(ML, "ArrayFeatureExtractor", f(2, 3), i(2, 2, dtype="int64")),
    case(ML, "FeatureVectorizer", f(2, 3), f(2, 1), inputdimensions=[3, 2]),
    case(ML, "LinearRegressor", f(2), coefficients=[1.0] * 6, targets=3),
    case(ML, "SVMRegressor", f(5, 2), coefficients=[1.0] * 2, rho=[0.0], **SVM),
    case(ML, "TreeEnsembleRegressor", f(5, 2), n_targets=3, **leaves("target")),
    case(ML, "TreeEnsemble", f(5, 2), n_targets=3, **ONE_LEAF),
    case(ML, "TreeEnsembleClassifier", f(5, 2), outputs=(0, 1), classlabels_int64s=[0, 1], **leaves("class")),
    *(linear(1, classlabels_strings=["a", "b"]), linear(3, classlabels_ints=[0, 1, 2])),
    *(svm(2), svm(4), svm(4, prob_a=[1.0] * 6, prob_b=[1.0] * 6)),
]


@pytest.mark.parametrize(("domain", "op", "inputs", "outputs", "attrs"), CASES)
def test_proved_types_are_those_of_a_run(domain, op, inputs, outputs, attrs):
    arrays = {f"x{port}": array for port, array in enumerate(inputs) if array is not None}
    names = [f"y{port}" if port in outputs else "" for port in range(max(outputs) + 1)]
    sources = [f"x{port}" if array is not None else "" for port, array in enumerate(inputs)]
    graph = helper.make_graph(
        [helper.make_node(op, sources, names, domain=domain, **attrs)],
        "g",
        [],
        [onnx.ValueInfoProto(name=name) for name in names if name],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = {"": 18, MS: 1, ML: 5 if op == "TreeEnsemble" else 3}
    proto = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid(*o) for o in opsets.items()])
    results, model = open_session(proto.SerializeToString(), UNOPTIMIZED).run(None, {}), read_model(proto)
    types = planning_types(model, {}, hints=False)
    assert [(types[value].dtype, types[value].shape) for value in model.graph.outputs] == [
        ("string" if result.dtype == object else result.dtype.name, result.shape) for result in results
    ]


def test_every_extension_op_with_a_shape_function_has_a_case():
    assert {key for key in SHAPE_FUNCTIONS if key[0]} <= {tuple(each.values[:2]) for each in CASES}
