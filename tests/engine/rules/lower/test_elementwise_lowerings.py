"""Each elementwise lowering, on every pair of awkward numbers."""

import numpy as np
import pytest

from tests.support import judge
from tests.support.lowering import ACCELERATOR, EXACT_ACCELERATOR, lowered, refused, without
from tests.support.rewriting import parse

SIZES = [0, 1e-30, 1e-3, 0.3, 0.5, 1, 2.5, 7, 30, 100, 2**23 + 1, 1e12, np.inf]
FLOATS = np.array([np.nan, *SIZES, *(-size for size in SIZES[1:])], "float32")
INTEGERS = np.array([-(2**31) + 1, -(2**24) - 1, -7, -3, 1, 3, 6, 2**24, 2**24 + 1, 2**31 - 2, 2**31 - 1], "int32")


def check(body, target, rule=None, numbers=FLOATS, opset=21):
    kind = "float" if numbers.dtype.kind == "f" else "int32"
    shape = f"{kind}[{len(numbers)},{len(numbers)}]"
    a, b = np.meshgrid(numbers, numbers)
    return lowered(f"g ({shape} a, {shape} b) => ({shape} y) {{ {body} }}", target, opset, [{"a": a, "b": b}], rule)


def with_number(op, number):
    return f"k = Constant<value_float = {float(number)}>() y = {op}(a, k)"


RELU6 = "low = Constant<value_float = 0.0>() high = Constant<value_float = 6.0>() y = Clip(a, low, high)"
BY_RULE = [
    ("lower_relu", "Relu", "y = Relu(a)"),
    ("lower_clip", "Clip", RELU6),
    ("lower_clip", "Clip", with_number("Clip", 2)),
    ("lower_clip_to_relu", "Clip", RELU6),
    ("lower_leaky_relu", "LeakyRelu", "y = LeakyRelu(a)"),
    ("lower_prelu_to_leaky_relu", "PRelu", with_number("PRelu", 1.5)),
    ("lower_prelu", "PRelu", with_number("PRelu", -1.5)),
    ("lower_elu", "Elu", "y = Elu<alpha = 2.0>(a)"),
    ("lower_elu", "Selu", "y = Selu(a)"),
    ("lower_celu", "Celu", "y = Celu<alpha = 2.0>(a)"),
    ("lower_thresholded_relu", "ThresholdedRelu", "y = ThresholdedRelu(a)"),
    ("lower_hard_sigmoid", "HardSigmoid", "y = HardSigmoid(a)"),
    ("lower_hard_swish", "HardSwish", "y = HardSwish(a)"),
    ("lower_sigmoid_to_tanh", "Sigmoid", "y = Sigmoid(a)"),
    ("lower_sigmoid_to_exp", "Sigmoid", "y = Sigmoid(a)"),
    ("lower_tanh", "Tanh", "y = Tanh(a)"),
    ("lower_softsign", "Softsign", "y = Softsign(a)"),
    ("lower_softplus", "Softplus", "y = Softplus(a)"),
    ("lower_mish", "Mish", "y = Mish(a)"),
    ("lower_mish_to_exp", "Mish", "y = Mish(a)"),
    ("lower_gelu", "Gelu", "y = Gelu(a)"),
    ("lower_gelu", "Gelu", 'y = Gelu<approximate = "tanh">(a)'),
    ("approximate_gelu", "Gelu", "y = Gelu(a)"),
    ("approximate_erf", "Erf", "y = Erf(a)"),
    ("approximate_log", "Log", "y = Log(a)"),
    ("lower_neg", "Neg", "y = Neg(a)"),
    ("lower_neg_to_sub", "Neg", "y = Neg(a)"),
    ("lower_mul_to_neg", "Mul", with_number("Mul", -1)),
    ("lower_sub", "Sub", "y = Sub(a, b)"),
    ("lower_reciprocal", "Reciprocal", "y = Reciprocal(a)"),
    ("lower_to_pow", "Sqrt", "y = Sqrt(a)"),
    ("lower_div", "Div", "y = Div(a, b)"),
    ("lower_sum", "Mean", "y = Mean(a, b, a)"),
    ("lower_abs_to_leaky_relu", "Abs", "y = Abs(a)"),
    ("lower_abs_to_max", "Abs", "y = Abs(a)"),
    ("lower_abs_to_sign", "Abs", "y = Abs(a)"),
    ("lower_sign", "Sign", "y = Sign(a)"),
    ("lower_extreme_to_relu", "Min", with_number("Min", 0)),
    ("lower_extreme_to_clip", "Max", with_number("Max", 3)),
    ("lower_extreme_by_negation", "Min", "y = Min(a, b)"),
    ("lower_extreme_to_arithmetic", "Max", "y = Max(a, b)"),
    *(("lower_pow_to_products", "Pow", with_number("Pow", power)) for power in (3, 7, -2, 0.5, -0.5, 1.5, -2.5)),
    *(("lower_pow_to_exp", "Pow", with_number("Pow", power)) for power in (0.3, -1.7)),
    ("lower_pow_to_exp", "Pow", "k = Constant<value_float = 2.0>() y = Pow(k, a)"),
    ("lower_float_mod", "Mod", with_number("Mod<fmod = 1>", -2)),
    ("lower_floor_to_cast", "Floor", "y = Floor(a)"),
    ("lower_floor_to_cast", "Ceil", "y = Ceil(a)"),
    ("lower_floor_by_negation", "Ceil", "y = Ceil(a)"),
]


@pytest.mark.parametrize(("rule", "op", "body"), BY_RULE)
def test_lowering_agrees_on_awkward_floats(rule, op, body):
    check(body, without(op), rule)


@pytest.mark.parametrize("op", ["Abs", "Softsign", "Mish", "Selu", "HardSwish", "Sign", "Floor", "Reciprocal", "Neg"])
def test_accelerator_needs_no_approximation(op):
    check(f"y = {op}(a)", EXACT_ACCELERATOR)


@pytest.mark.parametrize("numbers", [FLOATS, INTEGERS])
@pytest.mark.parametrize("body", ["y = Max(a, b)", "n = Neg(b) y = Min(a, b, n)", "y = Abs(a)"])
def test_extremes_are_exact_at_any_size(body, numbers):
    check(body, EXACT_ACCELERATOR, numbers=numbers)


@pytest.mark.parametrize("fmod", [0, 1])
def test_integer_mod_does_not_overflow(fmod):
    check(f"y = Mod<fmod = {fmod}>(a, b)", EXACT_ACCELERATOR, numbers=INTEGERS)


def test_softplus_needs_no_log():
    check("y = Softplus(a)", ACCELERATOR)


@pytest.mark.parametrize(
    ("op", "numbers"),
    [
        ("Erf", np.linspace(-6, 6, 20_000)),
        ("Gelu", np.linspace(-12, 12, 20_000)),
        ("Log", np.geomspace(1e-44, 3e38, 20_000)),
        ("Sin", np.linspace(-1e5, 1e5, 20_000)),
        ("Cos", np.linspace(-1e5, 1e5, 20_000)),
    ],
)
def test_approximation_keeps_its_bound_and_needs_consent(op, numbers):
    text = f"g (float[{len(numbers)}] x) => (float[{len(numbers)}] y) {{ y = {op}(x) }}"
    feed = {"x": numbers.astype("float32")}
    result = lowered(text, ACCELERATOR, 20, [feed])
    expected, actual = (judge.session(model).run(None, feed)[0] for model in (parse(text, 20), result.model))
    (approximation,) = result.report.target.approximations
    assert abs(actual - expected).max() <= approximation.bound
    assert "approximate" in refused(text, EXACT_ACCELERATOR, 20)[0].help
