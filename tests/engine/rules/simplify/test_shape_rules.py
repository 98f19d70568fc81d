from pathlib import Path

import numpy as np
import onnx
import pytest

from tests.support import judge
from tests.support.rewriting import declines, fires

NUMBERS = ", ".join(
    f"int64[1] {name} = {{{number}}}" for name, number in [("m1", -1), ("m2", -2), *((f"c{n}", n) for n in range(7))]
)


def run(check, rules, body, rank, shape="B,S,6", empty=True, opset=18):
    """`b`, `s` and `d` are the dims of `x`. The feeds have each dynamic dim at 1, above, and at 0."""
    dims = "shape = Shape(x)  b = Gather(shape, c0)  s = Gather(shape, c1)  d = Gather(shape, c2)"
    output = ",".join("?" * rank)
    sizes = [(2, 3), (1, 1), (3, 1), (1, 4), *([(0, 2), (2, 0)] if empty else [])]
    named = [dict(zip("BS", pair, strict=True)) for pair in sizes]
    shapes = [[int(size.get(dim, dim)) for dim in shape.split(",")] for size in named]
    feeds = [{"x": np.random.default_rng(0).normal(size=size).astype("float32")} for size in shapes]
    text = f"g (float[{shape}] x) => (float[{output}] y) <{NUMBERS}> {{ {dims} {body} }}"
    return check(rules, text, opset, feeds)


def target_of(result):
    return result.constant(result.model.graph.node[-1].input[1]).tolist()


@pytest.mark.parametrize(
    ("entries", "target"),
    [("b, s, c2, c3", [0, 0, 2, 3]), ("b, s, m1, c3", [0, 0, 2, 3]), ("bs, c3, c2", [-1, 3, 2]), ("b, m1", [0, -1])],
)
def test_a_computed_reshape_target_becomes_constant(entries, target):
    result = run(
        fires, "fold_reshape_target", f"bs = Mul(b, s)  t = Concat<axis=0>({entries})  y = Reshape(x, t)", len(target)
    )
    assert (result.ops, target_of(result)) == (["Reshape"], target)


def test_minus_one_is_not_put_beside_a_dim_that_may_be_empty():
    result = run(
        declines, "fold_reshape_target", "s2 = Mul(s, c2)  t = Concat<axis=0>(b, s2, c3)  y = Reshape(x, t)", 3
    )
    assert "Concat" in result.ops


def test_a_dim_that_the_model_already_divides_by_is_known_not_to_be_empty():
    body = "u = Concat<axis=0>(b, m1)  f = Reshape(x, u)  e = Softmax(f)"
    result = run(
        fires, "fold_reshape_target", f"{body}  s2 = Mul(s, c2)  t = Concat<axis=0>(b, s2, c3)  y = Reshape(e, t)", 3
    )
    assert (result.ops, target_of(result)) == (["Reshape", "Softmax", "Reshape"], [0, -1, 3])


def test_swapped_dynamic_dims_need_a_computed_target():
    assert run(
        declines, "fold_reshape_target", "t = Concat<axis=0>(s, b, d)  y = Reshape(x, t)", 3, empty=False
    ).ops == ["Shape", "Gather", "Reshape"]


def test_two_products_make_a_flatten():
    body = "sd = Mul(s, d)  t = Concat<axis=0>(b, sd)  y = Reshape(x, t)"
    assert run(fires, "fold_reshape_target", body, 2).ops == ["Flatten"]


def test_the_idiom_before_expand_folds():
    result = run(
        fires,
        "fold_expand_target",
        """u = Unsqueeze(x, c1)  t = Concat<axis=0>(b, c4, m1, d)  n = Shape(t)
        ones = ConstantOfShape<value=int64[1] {1}>(n)  minus = Mul(ones, m1)  e = Equal(t, minus)
        w = Where(e, ones, t)  y = Expand(u, w)""",
        4,
    )
    assert (result.ops, target_of(result)) == (["Unsqueeze", "Expand"], [1, 4, 1, 6])


def test_an_expand_to_another_symbol_stays():
    assert "Expand" in run(declines, "fold_expand_target", "m = ReduceSum(x, c1)  y = Expand(m, shape)", 3).ops


def test_equal_sizes_are_computed_once_from_the_earliest_tensor():
    result = run(
        fires,
        "share_shapes rebuild_shapes",
        """e = Exp(x)  t = Transpose<perm=[1,0,2]>(e)  late = Shape(t)  p = Gather(late, c0)  q = Gather(late, c1)
        one = Concat<axis=0>(p, q)  two = Concat<axis=0>(s, b)  f = ConstantOfShape(one)
        r = RandomUniformLike<low=1.0, high=1.0>(f)  k = Cos(r)  m = ReduceMax(k, c1)  y = Expand(m, two)""",
        2,
        empty=False,
    )
    assert result.ops[:2] == ["Shape", "Gather"]
    assert not {"Exp", "Concat"} & set(result.ops)


@pytest.mark.parametrize(
    ("rule", "end", "ops"),
    [("remove_no_op_layout", "Identity(s)", ["Sin"]), ("fold_slice_bounds", "Sub(s, c1)", ["Sin", "Slice"])],
)
def test_slice_bounds_are_counted_from_the_end(rule, end, ops):
    assert run(fires, rule, f"a = Sin(x)  e = {end}  y = Slice(a, c0, e, c1)", 3).ops == ops


def test_a_slice_bound_that_may_wrap_stays_computed():
    assert "Shape" in run(declines, "fold_slice_bounds", "e = Sub(s, c4)  y = Slice(x, c0, e, c1)", 3).ops


def test_a_gather_of_the_last_element_needs_no_shape():
    assert run(fires, "fold_gather_index", "i = Sub(s, c1)  y = Gather<axis=1>(x, i)", 3).ops == ["Gather"]


@pytest.mark.parametrize(
    ("body", "rank", "ops"),
    [
        ("u = Unsqueeze(a, c0)  y = Unsqueeze(u, m1)", 5, ["Unsqueeze"]),
        ("u = Unsqueeze(a, c1)  y = Squeeze(u, c1)", 3, []),
        ("u = Flatten<axis=2>(a)  y = Reshape<allowzero=1>(u, shape)", 3, []),
        ("u = Unsqueeze(a, c0)  y = Transpose<perm=[1,2,0,3]>(u)", 4, ["Unsqueeze"]),
        ("u = Unsqueeze(a, c0)  y = Transpose<perm=[2,1,0,3]>(u)", 4, ["Unsqueeze", "Transpose"]),
    ],
)
def test_chains_of_views(body, rank, ops):
    check = declines if "Transpose" in ops else fires
    assert run(check, "merge_reshapes", f"a = Sin(x)  {body}", rank).ops == ["Sin", *ops]


@pytest.mark.parametrize(("back", "fused"), [("b, c2, c3, c4", True), ("c2, b, c3, c4", False)])
def test_a_transpose_of_merged_axes_needs_no_reshapes(back, fused):
    body = "t = Concat<axis=0>(m1, d, c3)  m = Reshape(x, t)  p = Transpose<perm=[0,2,1]>(m)"
    body += f"  u = Concat<axis=0>({back})  y = Reshape(p, u)"
    result = run(fires, "merge_reshapes_around_transpose", body, 4, shape="B,2,4,3")
    assert (result.ops == ["Transpose"]) == fused


def test_only_annotations_that_are_proved_wrong_are_dropped():
    declared = "float[1,4] stale, float[N,4] right, int64[2,3] unproved"
    body = "stale = Sin(x)  right = Cos(stale)  unproved = NonZero(right)  y = Neg(unproved)"
    result = fires("drop_stale_annotations", f"g (float[N,4] x) => (int64[2,?] y) <{declared}> {{ {body} }}")
    assert [info.name for info in result.model.graph.value_info] == ["right", "unproved"]


def test_an_output_that_declares_a_negative_dim_still_passes_the_full_checker():
    original = judge.load(Path(__file__).parents[3] / "faults" / "negative_dim_in_output.onnxtxt")
    onnx.checker.check_model(fires("drop_stale_annotations", original).model, full_check=True)
