import numpy as np
import pytest
from onnx import shape_inference

from tests.support.sketch import sketch
from tests.support.tuning import ORT, tuned

TOKENS = "float[2,5,4] x"
MASKED = "float[2,5,4] x, float[2,1,5,5] m"
LAYER = "h = MatMul(x, W[4,4]); b = Add(h, W[4]); g = Relu(b); r = Add(g, x); n = LayerNormalization(r, P[4], W[4])"
ATTENTION = "q = MatMul(x, W[4,4]); n = Attention<q_num_heads=2, kv_num_heads=2>(q, x, x, m)"
FIRST = "y = Gather<axis=1>(n, 0)"
END = 2**63 - 1
PAIR = {"x": np.ones((2, 5, 4), "float32"), "p": np.ones((2, 1, 4), "float32")}


def rows_of_products(model):
    """Returns the length of the middle axis in the result of each MatMul and Attention."""
    graph = shape_inference.infer_shapes(model).graph
    dims = {value.name: value.type.tensor_type.shape.dim for value in (*graph.value_info, *graph.output)}
    return [dims[node.output[0]][1].dim_value for node in graph.node if node.op_type in ("MatMul", "Attention")]


@pytest.mark.parametrize(
    ("inputs", "body", "rows"),
    [
        (TOKENS, f"{LAYER}; {FIRST}", [1]),
        (TOKENS, f"{LAYER}; y = Gather<axis=1>(n, [-2])", [1]),
        (TOKENS, f"{LAYER}; y = Slice(n, [0], [1], [1])", [1]),
        (TOKENS, f"{LAYER}; y = Slice(n, [-1], [{END}], [-2])", [1]),
        (TOKENS, f"h = MatMul(x, W[4,4]); n = Add(h, W[5,4]); {FIRST}", [1]),
        (MASKED, f"{ATTENTION}; {FIRST}", [1, 1]),
        (MASKED, f"{ATTENTION.replace('q, x, x', 'q, q, x')}; {FIRST}", [5, 1]),
        (MASKED, f"{ATTENTION.replace('<q_', '<is_causal=1, q_')}; y = Gather<axis=1>(n, 3)", [5, 5]),
        (TOKENS, f"{LAYER}; {FIRST}; z = Abs(g)", [5]),
        (TOKENS, f"{LAYER}; y = Gather<axis=2>(n, 0)", [5]),
        (TOKENS, f"{LAYER}; y = Slice(n, [0], [2], [1])", [5]),
        (TOKENS, f"h = MatMul(x, W[4,4]); n = LayerNormalization<axis=1>(h, P[5,4]); {FIRST}", [5]),
        (TOKENS, f"h = MatMul(x, W[4,4]); n = Softmax<axis=1>(h); {FIRST}", [5]),
    ],
)
def test_layers_compute_only_the_token_that_is_read(inputs, body, rows):
    assert rows_of_products(tuned(sketch(inputs, body, 23)).model) == rows


@pytest.mark.parametrize("selection", [FIRST, f"y = Slice(n, [-1], [{END}], [1])"])
def test_the_length_may_be_dynamic(selection):
    assert "select_token_early" in tuned(sketch("float[N,S,4] x", f"{LAYER}; {selection}")).rules


def test_an_operand_that_may_broadcast_is_not_cut():
    model = sketch("float[2,5,4] x, float[2,S,4] p", f"h = MatMul(x, W[4,4]); n = Add(h, p); {FIRST}", feed=PAIR)
    assert "select_token_early" not in tuned(model, feeds=[PAIR]).rules


IMAGE = "float[N,4,7,7] x"
POINTWISE = "c = Conv(x, W[16,4,1,1], W[16])"
HALVE = "y = AveragePool<kernel_shape=[2,2], strides=[2,2]{}>(c)"


@pytest.mark.parametrize(
    ("body", "is_moved"),
    [
        (f"{POINTWISE}; {HALVE.format('')}", True),
        (f"{POINTWISE}; {HALVE.format(', pads=[1,1,1,1]')}", True),
        (f"{POINTWISE}; y = GlobalAveragePool(c)", True),
        (f"{POINTWISE}; {HALVE.format(', pads=[1,1,1,1], count_include_pad=1')}", False),
        (f"{POINTWISE}; {HALVE.format('')}; z = Abs(c)", False),
        (f"{POINTWISE}; y = AveragePool<kernel_shape=[2,2]>(c)", False),
        (f"c = Conv(x, W[16,4,3,3]); {HALVE.format('')}", False),
        (f"c = Conv<pads=[1,1,1,1]>(x, W[16,4,1,1]); {HALVE.format('')}", False),
        (f"c = Conv<strides=[2,2]>(x, W[16,4,1,1]); {HALVE.format('')}", False),
        (f"c = Conv(x, W[2,4,1,1]); {HALVE.format('')}", False),
    ],
)
def test_an_average_moves_before_a_pointwise_conv(body, is_moved):
    assert ("Pool" in tuned(sketch(IMAGE, body), ORT).ops[0]) == is_moved


@pytest.mark.parametrize("spec", [{}, {"target": {"name": "device"}}])
def test_other_jobs_keep_the_order(spec):
    assert tuned(sketch(TOKENS, f"{LAYER}; {FIRST}"), spec).ops[-1] == "Gather"
    assert tuned(sketch(IMAGE, f"{POINTWISE}; {HALVE.format('')}"), spec).ops[0] == "Conv"
