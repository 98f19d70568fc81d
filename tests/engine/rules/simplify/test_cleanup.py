import numpy as np
import pytest
from onnx import numpy_helper

from tests.support.rewriting import optimized, parse


def test_dead_nodes_and_their_constants_go():
    result = optimized("g (float[2] x) => (float[2] y) <float k = {2}> { a = Mul(x, k)  b = Exp(a)  y = Neg(x) }")
    assert (result.ops, len(result.model.graph.initializer)) == (["Neg"], 0)


def test_equal_nodes_merge_in_either_operand_order():
    body = "a = Add(x, u)  b = Add(u, x)  p = Sin(a)  q = Sin(b)  y = Pow(p, q)"
    assert optimized(f"g (float[2] x, float[2] u) => (float[2] y) {{ {body} }}").ops == ["Add", "Sin", "Pow"]


@pytest.mark.parametrize(
    "twins",
    [
        "a = Sub(x, u)  b = Sub(u, x)",
        "a = LeakyRelu<alpha=0.1>(x)  b = LeakyRelu<alpha=0.2>(x)",
        "a = LeakyRelu<alpha=0.0>(x)  b = LeakyRelu<alpha=-0.0>(x)",
    ],
)
def test_different_nodes_stay_apart(twins):
    result = optimized(f"g (float[2] x, float[2] u) => (float[4] y) {{ {twins}  y = Concat<axis=0>(a, b) }}")
    assert "merge_common_subexpressions" not in result.rules


@pytest.mark.parametrize(("last", "kept"), [(0, 1), (1, 2)])
def test_large_constants_merge_only_if_equal_to_the_last_byte(last, kept):
    model = parse("g (float[2000] x) => (float[2000] y) { a = Max(x, v)  b = Sin(a)  y = Max(b, w) }")
    weight = np.zeros(2000, "float32")
    model.graph.initializer.append(numpy_helper.from_array(weight, "v"))
    weight[-1] = last
    model.graph.initializer.append(numpy_helper.from_array(weight, "w"))
    assert len(optimized(model).model.graph.initializer) == kept


@pytest.mark.parametrize(
    "no_op",
    [
        "Identity(a)",
        "Dropout(a)",
        "Cast<to=1>(a)",
        "CastLike(a, x)",
        "Concat<axis=0>(a)",
        "Sum(a)",
        "Transpose<perm=[0,1,2]>(a)",
        "Expand(a, one)",
        "Slice(a, zero, end)",
        "Pad(a, zeros)",
        "Reshape(a, same)",
        "ReduceSum(a, one)",
    ],
)
def test_no_ops_go(no_op):
    constants = "int64[1] one = {1}, int64[1] zero = {0}, int64[1] end = {9223372036854775807}"
    constants += ", int64[6] zeros = {0,0,0,0,0,0}, int64[3] same = {-1,1,4}"
    text = f"g (float[N,1,4] x) => (float[N,1,4] y) <{constants}> {{ a = Sin(x)  b = {no_op}  y = Cos(b) }}"
    assert optimized(text).ops == ["Sin", "Cos"]


@pytest.mark.parametrize(
    "work", ["Slice(x, zero, four)", "Pad(x, shift)", "Transpose(x)", "Expand(x, wide)", "Dropout(x, none, train)"]
)
def test_what_only_looks_like_a_no_op_stays(work):
    constants = "int64[1] zero = {0}, int64[1] four = {4}, int64[4] shift = {1,0,-1,0}, int64[3] wide = {2,1,1}"
    constants += ", float none = {0}, bool train = {1}"
    shape = "A,B,C" if "wide" in work else "A,B"
    result = optimized(f"g (float[N,3] x) => (float[{shape}] y) <{constants}> {{ b = {work}  y = Cos(b) }}")
    assert sorted(result.ops) == sorted([work.split("(")[0], "Cos"])
