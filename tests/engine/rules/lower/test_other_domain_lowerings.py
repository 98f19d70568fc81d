"""The lowerings of ONNX Runtime's fused ops, and of the linear ops of classical machine learning."""

import numpy as np
import pytest

from tests.support.lowering import lowered, refused
from tests.support.request_cases import with_weights

TENSORRT = {"extends": "tensorrt"}
RNG = np.random.default_rng(0)
FEED = {
    "x": RNG.normal(size=(2, 3, 4)).astype("float32"),
    "rows": np.array([[1, -2, 0.5, 3], [0, 0, 0, 0], [-1, -1, 2, 0]], "float32"),
    "mask": np.array([[1, 1, 0], [1, 0, 0]], "int32"),
}


def model(body, rank=3, opset=12, more=""):
    return with_weights(f"""<ir_version: 8, opset_import: ["" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 1]>
    g (float[N,3,4] x, float[3,4] rows, int32[N,3] mask, float[4] w_a, float[4] w_b, float[4] w_c, float[4,4] w_m,
       float[3,3,1] w_k, float[4,12] w_qkv, float[12] w_bias) => (float[{",".join("ABC"[:rank])}] y {more}) {{
      {body.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.")}
    }}""")


@pytest.mark.parametrize("opset", [12, 20])
@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ('y = ms.FusedConv<activation = "Clip", activation_params = [-0.5, 1.0]>(x, w_k, "", x)', 3),
        ('y = ms.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1>(rows, w_m, w_a)', 2),
        ("y = ms.FusedMatMul<alpha = 0.5, transA = 1>(x, x)", 3),
        ("y = ms.FusedMatMul<transB = 1, transBatchA = 1, transBatchB = 1>(x, x)", 3),
        ("g = ms.BiasGelu(x, w_a) f = ms.FastGelu(g) y = ms.QuickGelu(f)", 3),
        ("n = ms.SkipLayerNormalization(x, x, w_a, w_b, w_c) y = SimplifiedLayerNormalization<axis = -1>(n, w_a)", 3),
        ('n, "", "", s = ms.SkipSimplifiedLayerNormalization<epsilon = 0.1>(x, x, w_a, w_b) y = Sub(n, s)', 3),
        ("y, n = ms.EmbedLayerNormalization(mask, mask, w_m, w_m, w_m, w_a, w_b, mask)", 3),
        ("y = ms.Attention<num_heads = 2>(x, w_qkv, w_bias, mask)", 3),
    ],
)
def test_fused_ops_become_standard_ones(body, rank, opset):
    lowered(model(body, rank, opset), TENSORRT, feeds=[FEED], atol=1e-5)


LINEAR = "coefficients = [1.0, 2.0, -1.0, 0.5, 0.3, -2.0, 0.0, 1.0], intercepts = [0.1, -0.2]"


@pytest.mark.parametrize(
    "body",
    [
        'y = ml.Normalizer<norm = "L2">(rows)',
        "y = ml.Scaler<offset = [0.5], scale = [3.0]>(rows)",
        f"y = ml.LinearRegressor<targets = 2, {LINEAR}>(rows)",
    ],
)
def test_linear_ops_become_arithmetic(body):
    lowered(model(body, 2), TENSORRT, feeds=[FEED])


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_a_linear_classifier_keeps_its_labels(transform):
    body = f'label, y = ml.LinearClassifier<classlabels_ints = [7, 4], post_transform = "{transform}", {LINEAR}>(rows)'
    lowered(model(body, 2, more=", int64[3] label"), TENSORRT, feeds=[FEED])


@pytest.mark.parametrize(
    ("body", "rank"),
    [
        ('y = ms.FusedGemm<activation = "ScaledTanh">(rows, w_m, w_a)', 2),
        ("y = ms.Attention<num_heads = 2, unidirectional = 1>(x, w_qkv, w_bias)", 3),
        ("i = ReduceSum<axes = [1], keepdims = 0>(mask) y = ms.Attention<num_heads = 2>(x, w_qkv, w_bias, i)", 3),
        ('y = ml.Normalizer<norm = "MAX">(rows)', 2),
        (f'y = ml.LinearRegressor<targets = 2, post_transform = "PROBIT", {LINEAR}>(rows)', 2),
        (f'label, y = ml.LinearClassifier<classlabels_strings = ["a", "b"], {LINEAR}>(rows)', 2),
        (f'label, y = ml.LinearClassifier<classlabels_ints = [0, 1], post_transform = "PROBIT", {LINEAR}>(rows)', 2),
        (
            "label, y = ml.LinearClassifier<classlabels_ints = [0, 1], coefficients = [1.0, 2.0, 3.0, 4.0],"
            " intercepts = [0.5]>(rows)",
            2,
        ),
    ],
)
def test_other_forms_stay(body, rank):
    assert len(refused(model(body, rank), TENSORRT)) == 1
