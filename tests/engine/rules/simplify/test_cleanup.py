import numpy as np
import pytest
from onnx import numpy_helper

from tests.support.rewriting import declines, fires, parse


def test_dead_nodes_and_their_constants_go():
    text = "g (float[2] x) => (float[2] y) <float k = {2}> { a = Mul(x, k)  b = Exp(a)  y = Neg(x) }"
    result = fires("remove_dead_code", text)
    assert (result.ops, len(result.model.graph.initializer)) == (["Neg"], 0)


def test_equal_nodes_merge_in_either_operand_order():
    body = "a = Add(x, u)  b = Add(u, x)  p = Sin(a)  q = Sin(b)  y = Pow(p, q)"
    result = fires("merge_common_subexpressions", f"g (float[2] x, float[2] u) => (float[2] y) {{ {body} }}")
    assert result.ops == ["Add", "Sin", "Pow"]


@pytest.mark.parametrize(
    "pair",
    [
        "a = Sub(x, u)  b = Sub(u, x)",
        "a = LeakyRelu<alpha=0.1>(x)  b = LeakyRelu<alpha=0.2>(x)",
        "a = LeakyRelu<alpha=0.0>(x)  b = LeakyRelu<alpha=-0.0>(x)",
    ],
)
def test_different_nodes_stay_apart(pair):
    text = f"g (float[2] x, float[2] u) => (float[4] y) {{ {pair}  y = Concat<axis=0>(a, b) }}"
    declines("merge_common_subexpressions", text)


@pytest.mark.parametrize(("last", "check", "kept"), [(0, fires, 1), (1, declines, 2)])
def test_large_constants_merge_only_if_equal_to_the_last_byte(last, check, kept):
    model = parse("g (float[2000] x) => (float[2000] y) { a = Max(x, v)  b = Sin(a)  y = Max(b, w) }")
    weight = np.zeros(2000, "float32")
    model.graph.initializer.append(numpy_helper.from_array(weight, "v"))
    weight[-1] = last
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    assert len(check("merge_constants", model).model.graph.initializer) == kept


@pytest.mark.parametrize(
    ("rule", "no_op"),
    [
        ("remove_identity", "Identity(a)"),
        ("remove_dropout", "Dropout(a)"),
        ("remove_no_op_cast", "Cast<to=1>(a)"),
        ("remove_no_op_cast", "CastLike(a, x)"),
        ("remove_no_op_layout", "Concat<axis=0>(a)"),
        ("remove_no_op_layout", "Sum(a)"),
        ("remove_no_op_layout", "Transpose<perm=[0,1,2]>(a)"),
        ("remove_no_op_layout", "Expand(a, one)"),
        ("remove_no_op_layout", "Slice(a, zero, end)"),
        ("remove_no_op_layout", "Pad(a, zeros)"),
        ("remove_no_op_layout", "Reshape(a, same)"),
        ("remove_no_op_reduction", "ReduceSum(a, one)"),
    ],
)
def test_no_ops_go(rule, no_op):
    constants = "int64[1] one = {1}, int64[1] zero = {0}, int64[1] end = {9223372036854775807}"
    constants += ", int64[6] zeros = {0,0,0,0,0,0}, int64[3] same = {-1,1,4}"
    text = f"g (float[N,1,4] x) => (float[N,1,4] y) <{constants}> {{ a = Sin(x)  b = {no_op}  y = Cos(b) }}"
    assert fires(rule, text).ops == ["Sin", "Cos"]


@pytest.mark.parametrize(
    "work", ["Slice(x, zero, four)", "Pad(x, shift)", "Transpose(x)", "Expand(x, wide)", "Dropout(x, none, train)"]
)
def test_what_only_looks_like_a_no_op_stays(work):
    constants = "int64[1] zero = {0}, int64[1] four = {4}, int64[4] shift = {1,0,-1,0}, int64[3] wide = {2,1,1}"
    constants += ", float none = {0}, bool train = {1}"
    shape = "A,B,C" if "wide" in work else "A,B"
    text = f"g (float[N,3] x) => (float[{shape}] y) <{constants}> {{ b = {work}  y = Cos(b) }}"
    result = declines("remove_no_op_layout remove_dropout", text)
    assert sorted(result.ops) == sorted([work.split("(")[0], "Cos"])
