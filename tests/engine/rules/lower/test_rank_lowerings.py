import random

import pytest

from tests.support.lowering import lowered, refused

RANK_FOUR = {"max_rank": 4}


def through_rank_six(body, operands=""):
    return f"""
    g (float[4,6,6] x, float[6,2] z) => (float[N] y)
    <int64[6] high = {{2, 2, 3, 2, 2, 3}}, int64[6] sparse = {{2, 1, 3, 1, 2, 1}}, int64[1] flat = {{-1}} {operands}> {{
      a = Reshape(x, high)
      b = Reshape(z, sparse)
      {body}
      y = Reshape(r, flat)
    }}"""


@pytest.mark.parametrize("max_rank", [3, 4])
@pytest.mark.parametrize("seed", range(6))
def test_any_transpose_goes_in_steps(seed, max_rank):
    perm = random.Random(seed).sample(range(6), 6)
    lowered(through_rank_six(f"r = Transpose<perm = {perm}>(a)"), {"max_rank": max_rank}, atol=0)


@pytest.mark.parametrize(
    ("body", "operands"),
    [
        ("s = Mul(a, b) r = Tanh(s)", ""),
        ("m = Less(a, b) r = Where(m, b, a)", ""),
        ("r = Softmax<axis = 2>(a)", ""),
        ("r = Gather<axis = 2>(a, i)", ", int64[2,2] i = {2, 0, -1, 1}"),
        (
            "r = Slice(a, s, e, i, t)",
            ", int64[2] s = {-1, 1}, int64[2] e = {-9, 3}, int64[2] i = {2, 5}, int64[2] t = {-2, 1}",
        ),
        ("u, v = Split<axis = 2>(a, s) r = Concat<axis = 2>(v, u, v)", ", int64[2] s = {1, 2}"),
        ("r = Expand(b, high)", ""),
        ("r = Tile(b, high)", ""),
        ("r = Pad(a, p, f, i)", ", int64[4] p = {1, 0, 2, 1}, float f = {3}, int64[2] i = {1, 4}"),
        ("t = Transpose<perm = [0, 1, 2, 3, 5, 4]>(b) r = MatMul(t, a)", ""),
        ("r = ReduceMean(a, i)", ", int64[2] i = {1, 4}"),
        ("r = ReduceMax<keepdims = 0>(a, i)", ", int64[2] i = {2, 3}"),
        ("r = LayerNormalization(a, s)", ", float[3] s = {1, 2, 3}"),
        ("r = InstanceNormalization(a, s, s)", ", float[2] s = {1, 2}"),
        ("r = CumSum(a, i)", ", int64 i = {-4}"),
    ],
)
def test_no_tensor_stays_above_the_rank(body, operands):
    lowered(through_rank_six(body, operands), RANK_FOUR, atol=1e-4)


def test_repeated_heads_keep_a_dynamic_length():
    text = """
    g (float[1,2,T,4] x) => (float[1,6,T,4] y)
    <int64[1] axis = {2}, int64[5] copies = {1, 1, 3, 1, 1}, int64[4] joined = {1, 6, -1, 4}> {
      wide = Unsqueeze(x, axis)
      many = Expand(wide, copies)
      y = Reshape(many, joined)
    }"""
    lowered(text, RANK_FOUR, rule="lower_rank")


def test_an_input_of_high_rank_does_not_fit():
    refused("g (float[2,2,2,2,2] x) => (float[2,16] y) { r = Relu(x) y = Flatten(r) }", RANK_FOUR)


@pytest.mark.parametrize(
    "node",
    [
        "Conv<pads = [2, 1], strides = [2], dilations = [2]>(x, w)",
        'Conv<auto_pad = "SAME_LOWER">(x, w)',
        "ConvTranspose<strides = [3], output_padding = [1], pads = [1, 0]>(x, w)",
        "MaxPool<kernel_shape = [2], strides = [2], ceil_mode = 1>(x)",
        "AveragePool<kernel_shape = [3], pads = [1, 2]>(x)",
        "GlobalMaxPool(x)",
    ],
)
def test_a_window_along_one_axis_gets_a_second_one(node):
    text = f"g (float[N,1,7] x) => (float[N,1,T] y) <float[1,1,2] w = {{2, -1}}> {{ y = {node} }}"
    op = node.replace("<", "(").partition("(")[0]
    target = {"ops": [op, "Squeeze", "Unsqueeze"], "limits": {op: {"ranks": [4]}}}
    assert lowered(text, target).ops == ["Unsqueeze", op, "Squeeze"]


def test_an_activation_stays_next_to_its_convolution():
    text = """g (float[N,1,7] x) => (float[N,1,5] y) <float[1,1,2] w = {2, -1}> {
      c = Conv(x, w)  r = Relu(c)  y = Conv(r, w)
    }"""
    assert lowered(text, {"limits": {"Conv": {"ranks": [4]}}}).ops == ["Unsqueeze", "Conv", "Relu", "Conv", "Squeeze"]


def test_a_window_along_three_axes_stays():
    text = "g (float[1,1,2,2,2] x) => (float[1,1,1,1,1] y) { y = MaxPool<kernel_shape = [2, 2, 2]>(x) }"
    refused(text, {"limits": {"MaxPool": {"ranks": [4]}}})
