"""The lowerings of ArgMax, ArgMin, TopK and OneHot."""

import numpy as np
import pytest

from tests.support.lowering import ACCELERATOR, lowered, refused, without

TIES = [{"x": np.array([[1, 3, 3, -np.inf, 1], [-np.inf] * 5, [np.inf, 0, -2, np.inf, -2]], "float32")}]


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("attrs", ["axis = -1", "axis = 1, select_last_index = 1", "axis = 0"])
def test_ties_and_infinities_give_the_same_place(op, attrs):
    text = f"g (float[N,5] x) => (int64[A] y) {{ y = {op}<keepdims = 0, {attrs}>(x) }}"
    lowered(text.replace("N", "3"), without(op, approximate=False), feeds=TIES, rule="lower_extremes")


def top(attrs="axis = 1", k=4, dims="3,5", dtype="float"):
    return f"""g ({dtype}[{dims}] x) => ({dtype}[A,B] y, int32[A,B] places) <int64[1] k = {{{k}}}> {{
      y, i = TopK<{attrs}>(x, k)
      places = Cast<to = 6>(i)
    }}"""


@pytest.mark.parametrize("target", [without("TopK", approximate=False), ACCELERATOR])
@pytest.mark.parametrize("attrs", ["axis = -1", "largest = 0"])
def test_top_k_takes_each_place_once(attrs, target):
    lowered(top(attrs), target, feeds=TIES)


def test_top_k_of_integers_with_a_dynamic_batch():
    feed = {"x": np.array([[-(2**31), 2**31 - 1, 2**31 - 2, -(2**31), 0]], "int32")}
    lowered(top(k=5, dims="N,5", dtype="int32"), without("TopK"), feeds=[feed])


def test_a_large_k_or_a_dynamic_axis_is_refused():
    assert "32 steps" in refused(top(k=33, dims="1,40"), without("TopK"))[0].reason
    refused(top(dims="3,N"), without("TopK"))


def test_a_gather_reads_places_without_int64():
    text = "g (float[3,5] x) => (float[3,3] y) { i = ArgMax<axis = 1, keepdims = 0>(x) y = Gather<axis = 1>(x, i) }"
    assert "lower_reader_of_places" in lowered(text, ACCELERATOR, feeds=TIES).rules


def one_hot(values="0, 1", axis=-1, depth="four", dtype="int64"):
    return f"""g ({dtype}[2,4] x, int64 given) => (float[A,B,C] y) <int64 four = {{4}}, float[2] v = {{{values}}}> {{
      i = Cast<to = 7>(x)
      y = OneHot<axis = {axis}>(i, {depth}, v)
    }}"""


@pytest.mark.parametrize(("values", "axis"), [("0, 1", -1), ("1e30, 0.1", 0), ("-1, 1", -2)])
def test_one_hot_counts_from_the_end_and_ignores_other_indices(values, axis):
    feed = {"x": np.array([[0, 3, -1, -4], [4, -5, -8, 2**31 - 1]], "int32"), "given": np.array(0)}
    lowered(one_hot(values, axis, dtype="int32"), ACCELERATOR | {"approximate": False}, feeds=[feed], atol=0)


def test_one_hot_needs_a_constant_depth():
    refused(one_hot(depth="given"), without("OneHot"))
