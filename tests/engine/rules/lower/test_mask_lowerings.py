import numpy as np
import pytest

from tests.support.lowering import ACCELERATOR, EXACT_ACCELERATOR, lowered, refused, without

FLOATS = np.array([-np.inf, -3.4028235e38, -1, -1e-45, 0, 1e-45, 1, 1.0000001, 3.4028235e38, np.inf], "float32")
INTEGERS = np.array([-(2**31), -(2**24) - 1, -(2**24), -1, 0, 4095, 4096, 2**31 - 2, 2**31 - 1], "int32")
TESTS = [
    *(f"m = {op}(a, b)" for op in ("Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual")),
    *(f"p = Cast<to = 9>(a) q = Less(a, b) n = Not(q) m = {op}(p, n)" for op in ("And", "Or", "Xor")),
    "p = Less(a, b) t = Transpose(p) u, v = Split<num_outputs = 2>(t) m = Concat<axis = 0>(v, u)",
]


def check(body, target, numbers, rule=None):
    size, kind = f"[{len(numbers)},{len(numbers)}]", "float" if numbers.dtype.kind == "f" else "int32"
    a, b = np.meshgrid(numbers, numbers)
    text = f"g ({kind}{size} a, {kind}{size} b) => (float{size} y) {{ {body} y = Cast<to = 1>(m) }}"
    return lowered(text, target, 19, [{"a": a, "b": b}], rule, atol=0)


@pytest.mark.parametrize("body", TESTS)
def test_masks_of_integers_are_exact(body):
    check(body, EXACT_ACCELERATOR, INTEGERS)


@pytest.mark.parametrize("body", [*TESTS[:6], "m = IsInf(a)", "m = IsInf<detect_positive = 0>(a)"])
def test_masks_of_floats_assume_no_nan(body):
    (approximation, *_) = check(body, ACCELERATOR, FLOATS).report.target.approximations
    assert "NaN" in approximation.description


@pytest.mark.parametrize(
    ("rule", "op", "body"),
    [
        ("lower_comparison_to_mirror", "Less", "m = Less(a, b)"),
        ("lower_comparison_or_equal", "GreaterOrEqual", "m = GreaterOrEqual(a, b)"),
        ("lower_is_nan", "IsNaN", "m = IsNaN(a)"),
        ("lower_is_inf", "IsInf", "m = IsInf(a)"),
        ("lower_logic_by_negation", "And", "p = Less(a, b) q = IsInf(a) m = And(p, q)"),
        ("lower_mask_to_arithmetic", "Xor", "p = Less(a, b) q = IsInf(a) m = Xor(p, q)"),
    ],
)
def test_target_with_bool_keeps_nan(rule, op, body):
    check(body, without(op, approximate=False), np.append(FLOATS, np.float32("nan")), rule)


def test_is_nan_is_not_assumed_away():
    refused("g (float[3] x) => (float[3] y) { m = IsNaN(x) y = Cast<to = 1>(m) }", ACCELERATOR)


WHERE = (
    "g (int32[{0},1] k, float[{0},4] a, float[4] b) => (float[{0},4] y) {{ m = Cast<to = 9>(k) y = Where(m, a, b) }}"
)


def where_feeds(odd):
    row = np.array([odd, np.inf, -np.inf, 2], "float32")
    return [{"k": np.array([[0], [5]], "int32"), "a": np.stack([row, row]), "b": row[::-1]}]


def test_where_hides_nan_and_infinity_of_the_other_choice():
    lowered(WHERE.format(2), EXACT_ACCELERATOR, feeds=where_feeds(np.nan), rule="lower_where_to_gather")


def test_dynamic_where_keeps_infinities_but_needs_consent():
    target = ACCELERATOR | {"static_shapes": False}
    lowered(WHERE.format("N"), target, feeds=where_feeds(1), rule="lower_where_to_arithmetic")
    refused(WHERE.format("N"), target | {"approximate": False})


GUARDED = """
g (float[2,3,4] q, float[2,4,3] k, int32[2,1,3] attention_mask) => (float[2,3,3] y)
<float zero = {0}, float fill = {FILL}> {
  keep = Cast<to = 9>(attention_mask)
  bias = Where(keep, zero, fill)
  scores = MatMul(q, k)
  logits = Add(scores, bias)
  weights = Softmax(logits)
  empty = IsNaN(weights)
  y = Where(empty, zero, weights)
}"""


@pytest.mark.parametrize("fill", ["-inf", "-3.4028234e38"])
def test_softmax_guard_keeps_rows_that_are_wholly_masked(fill):
    rng = np.random.default_rng(0)
    feed = {"q": rng.normal(size=(2, 3, 4)).astype("float32"), "k": rng.normal(size=(2, 4, 3)).astype("float32")}
    feed["attention_mask"] = np.array([[[0, 0, 0]], [[1, 0, 1]]], "int32")
    lowered(GUARDED.replace("FILL", fill), ACCELERATOR, feeds=[feed], rule="lower_softmax_guard")
    refused(GUARDED.replace("FILL", fill), EXACT_ACCELERATOR)


def test_assignment_through_a_mask_becomes_static():
    text = """
    g (float[2,3] x, int32[2,3] k) => (float[2,3] y) <float fill = {7}> {
      m = Cast<to = 9>(k)
      found = NonZero(m)
      indices = Transpose(found)
      count = Shape<end = 1>(indices)
      updates = Expand(fill, count)
      y = ScatterND(x, indices, updates)
    }"""
    feed = {"x": np.ones((2, 3), "float32"), "k": np.eye(2, 3, dtype="int32")}
    lowered(text, EXACT_ACCELERATOR, feeds=[feed], rule="lower_masked_assignment")
