"""The lowerings of ops that work along axes."""

import random

import numpy as np
import pytest

from tests.support.lowering import (
    ACCELERATOR,
    EXACT_ACCELERATOR,
    NPU,
    RIGHT,
    WRONG,
    cases_with_lowering,
    lower_case,
    lowered,
    refused,
    without,
)

OPERANDS = """<int64[1] one = {1}, int64[2] outer = {0, 2}, int64 last = {-1}, int64[3] repeats = {1, 11, 2},
    float[4] c = {0.5, 2, 1, 3}, float[3] w = {1, -2, 3}, float[3,2] matrix = {1, 2, 3, 4, 5, 6},
    int64[1] back = {-1}, int64[4] wide = {2, 1, 1, 1}, int64[2] picks = {-1, 1}, int64[6] pads = {0, 1, 0, 0, 2, 1}>"""


def model(body, rank=3, batch=2):
    dims = ",".join(f"D{axis}" for axis in range(rank))
    return f"g (float[{batch},4,3] x) => (float[{dims}] y) {OPERANDS} {{ {body} }}"


BY_RULE = [
    ("lower_layer_norm", "LayerNormalization", "y = LayerNormalization<axis = 1>(x, w, w)", 3),
    ("lower_layer_norm", "LayerNormalization", 'n, "", y = LayerNormalization(x, w)', 3),
    ("lower_instance_norm", "InstanceNormalization", "y = InstanceNormalization(x, c, c)", 3),
    ("lower_group_norm", "GroupNormalization", "y = GroupNormalization<num_groups = 2>(x, c, c)", 3),
    ("lower_batch_norm", "BatchNormalization", "y = BatchNormalization(x, c, c, c, c)", 3),
    ("lower_lp_norm", "LpNormalization", "r = Relu(x) y = LpNormalization(r)", 3),
    ("lower_reduction_to_sum", "ReduceL2", "y = ReduceL2<keepdims = 0>(x, one)", 2),
    ("lower_log_sum_exp", "ReduceLogSumExp", "y = ReduceLogSumExp<keepdims = 0>(x, one)", 2),
    ("lower_sum_to_mean", "ReduceSum", "y = ReduceSum(x, one)", 3),
    ("lower_sum_to_matmul", "ReduceSum", "y = ReduceSum(x, one)", 3),
    ("lower_mean_to_sum", "ReduceMean", "y = ReduceMean(x, outer)", 3),
    ("lower_reduction_to_pool", "ReduceMax", "y = ReduceMax(x, one)", 3),
    ("lower_reduction_by_negation", "ReduceMin", "y = ReduceMin(x, outer)", 3),
    ("lower_reduction_by_halves", "ReduceProd", "y = ReduceProd<keepdims = 0>(x, picks)", 1),
    ("lower_global_pool_to_pool", "GlobalMaxPool", "y = GlobalMaxPool(x)", 3),
    ("lower_global_pool_to_reduction", "GlobalAveragePool", "y = GlobalAveragePool(x)", 3),
    ("lower_softmax", "Softmax", "y = Softmax<axis = 1>(x)", 3),
    ("lower_softmax", "LogSoftmax", "y = LogSoftmax<axis = 1>(x)", 3),
    ("lower_cumsum_to_shifts", "CumSum", "y = CumSum<exclusive = 1, reverse = 1>(x, last)", 3),
    ("lower_cumsum_to_matmul", "CumSum", "i = Cast<to = 6>(x) s = CumSum<reverse = 1>(i, last) y = Cast<to = 1>(s)", 3),
    ("lower_matmul_to_gemm", "MatMul", "y = MatMul(x, w)", 2),
    ("lower_matmul_to_conv", "MatMul", "y = MatMul(x, matrix)", 3),
    ("lower_gemm", "Gemm", "f = Flatten<axis = 2>(x) y = Gemm<alpha = 2.0, transA = 1>(f, f, w)", 2),
    ("lower_einsum", "Einsum", 'y = Einsum<equation = "...ij,jk,...ml->k...m">(x, matrix, x)', 3),
    ("lower_view_to_reshape", "Flatten", "y = Flatten(x)", 2),
    ("lower_expand_to_mul", "Expand", "y = Expand(x, wide)", 4),
    ("lower_expand_to_tile", "Expand", "y = Expand(x, wide)", 4),
    ("lower_tile_to_concat", "Tile", "y = Tile(x, repeats)", 3),
    ("lower_tile_to_gather", "Tile", "y = Tile(x, repeats)", 3),
    ("lower_tile_to_expand", "Tile", "y = Tile(x, repeats)", 3),
    ("lower_split", "Split", "a, b = Split<axis = 2, num_outputs = 2>(x) y = Concat<axis = 2>(b, a)", 3),
    ("lower_pad_to_concat", "Pad", "y = Pad(x, pads)", 3),
    ("lower_pad_to_gather", "Pad", 'y = Pad<mode = "reflect">(x, pads)', 3),
    ("lower_pad_to_gather", "Pad", 'y = Pad<mode = "wrap">(x, pads)', 3),
    ("lower_gather_to_slices", "Gather", "y = Gather<axis = 1>(x, picks)", 3),
    ("lower_slice_to_gather", "Slice", "y = Slice(x, one, back, one)", 3),
]


@pytest.mark.parametrize(("rule", "op", "body", "rank"), BY_RULE)
def test_lowering_agrees(rule, op, body, rank):
    lowered(model(body, rank, "N"), without(op), 21, rule=rule, atol=1e-4)


@pytest.mark.parametrize(
    "body",
    [
        "y = CumSum(x, last)",
        "y = Trilu(x)",
        "y = Trilu<upper = 0>(x, last)",
        "y = ReduceMax(x, one)",
        "y = ReduceSum(x, one)",
    ],
)
def test_infinities_stay_in_their_places(body):
    x = np.arange(24, dtype="float32").reshape(2, 4, 3)
    x[0, :, 2], x[1, 3, 1] = -np.inf, np.inf
    lowered(model(body), EXACT_ACCELERATOR, feeds=[{"x": x}])


@pytest.mark.parametrize("op", ["LayerNormalization(x, w)", "InstanceNormalization(x, c, c)", "LogSoftmax(x)"])
def test_rows_far_from_zero_keep_their_spread(op):
    x = 20_000 + 3 * np.arange(24, dtype="float32").reshape(2, 4, 3)
    lowered(model(f"y = {op}"), ACCELERATOR, feeds=[{"x": x}], atol=1e-2)


ATTENTION = """
g (float[B,4,T,2] q, float[B,2,T,2] k, float[B,2,T,2] v, float[B,2,P,2] pk, float[B,2,P,2] pv)
=> (float[B,4,T,2] y, float[B,2,S,2] nk, float[B,2,S,2] nv) {
  y, nk, nv = Attention<is_causal = 1>(q, k, v, "", pk, pv)
}"""


def test_attention_with_a_cache_stays_dynamic():
    lowered(ATTENTION, without("Attention", max_rank=4, approximate=False), 23, rule="lower_attention", atol=1e-4)


def test_einsum_fits_the_accelerator():
    lowered(model('y = Einsum<equation = "bij,bkj->bki">(x, x)'), EXACT_ACCELERATOR, atol=1e-4)


def test_attention_gives_zeros_for_a_query_that_sees_no_key():
    text = """
    g (float[1,2,3,2] q, float[1,2,3,2] k, int32[3,3] keep) => (float[1,2,3,2] y) {
      mask = Cast<to = 9>(keep)
      y = Attention<is_causal = 1>(q, k, k, mask)
    }"""
    q, k = np.random.default_rng(0).normal(size=(2, 1, 2, 3, 2)).astype("float32")
    feed = {"q": q, "k": k, "keep": np.array([[0, 1, 1], [1, 1, 1], [0, 1, 1]], "int32")}
    lowered(text, EXACT_ACCELERATOR, 23, [feed])


@pytest.mark.parametrize("target", [None, NPU])
def test_a_sample_of_the_node_suite(target):
    outcomes = {case.name: lower_case(case, target) for case in random.Random(0).sample(cases_with_lowering(), 25)}
    assert [item for item in outcomes.items() if item[1].startswith(WRONG)] == []
    assert RIGHT in outcomes.values()


@pytest.mark.parametrize("split", ["Split<num_outputs = 3>(x)", "Split(x, sizes)"])
def test_a_split_of_a_dynamic_axis_becomes_slices(split):
    text = f"g (float[N] x, int64[3] sizes) => (float[A] a, float[B] b, float[C] c) {{ a, b, c = {split} }}"
    feed = {"x": np.arange(7, dtype="float32"), "sizes": np.array([2, 0, 5])}
    lowered(text, without("Split"), feeds=[feed], rule="lower_dynamic_split")


def test_a_resize_that_shrinks_has_no_upsample():
    text = """g (float[1,1,4,4] x) => (float[1,1,2,2] y) <float[4] scales = {1, 1, 0.5, 0.5}> {
      y = Resize<mode = "linear">(x, scales)
    }"""
    assert "Resize" in {row.op for row in refused(text, {"opset": 9}, 10)}
