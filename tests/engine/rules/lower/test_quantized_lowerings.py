"""The lowerings of Q/DQ nodes and of integer ops."""

import numpy as np
import pytest

from tests.support import judge
from tests.support.lowering import lowered, refused, without
from tests.support.request_cases import with_weights
from tests.support.rewriting import run_spec

SIGNED = {"limits": {"DequantizeLinear": {"dtypes": ["int8"]}}}
TENSORRT = {"extends": "tensorrt"}
OPERANDS = """<float s = {0.03125}, float[3] ss = {0.015625, 0.5, 0.0625}, uint8 middle = {128}, uint8 low = {10},
    uint8[3] zs = {120, 128, 131}, int8 zero = {0}, int8[3] zeros = {0, 0, 0}, float out = {0.25}>"""
"""The scales are powers of two, so that no rounding moves a number to another step."""


def model(body, output="float[2,3]", opset=17):
    return with_weights(f"""<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>
    g (float[2,3] x, float[1,3,2,2] image, uint8[3,3] w_u, int8[3,3] w_i, int8[3,3,1,1] w_c, int32[3] w_b)
    => ({output} y) {OPERANDS} {{ {body} }}""")


def product(zero, weight_zero):
    return model(f"""q = QuantizeLinear(x, s, {zero}) d = DequantizeLinear(q, s, {zero})
        w = DequantizeLinear<axis = 1>(w_u, ss, {weight_zero}) y = MatMul(d, w)""")


def zero_points(result):
    nodes = [node for node in result.model.graph.node if node.op_type.endswith("uantizeLinear")]
    return [result.constant(node.input[2]) for node in nodes]


def test_uint8_is_shifted_to_int8():
    result = lowered(product("low", "zs"), SIGNED, atol=0)
    assert sorted(zero.tolist() if zero.ndim else [zero] for zero in zero_points(result)) == [[-118]] * 2 + [[-8, 0, 3]]


def test_uint8_around_its_middle_is_symmetric_in_int8():
    text = model("q = QuantizeLinear(x, s, middle) y = DequantizeLinear(q, s, middle)")
    assert lowered(text, TENSORRT, atol=0).ops == ["QuantizeLinear", "DequantizeLinear"]


def test_another_zero_point_becomes_float_arithmetic():
    assert zero_points(lowered(product("low", "zs"), TENSORRT, atol=0)) == []


@pytest.mark.parametrize(
    "body",
    [
        "q = QuantizeLinear(x, s, low) y = DequantizeLinear(q, s, low)",
        "q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)",
        "y = DequantizeLinear<axis = 0>(w_u, ss, zs)",
    ],
)
def test_with_approximations_it_becomes_symmetric_within_the_bound(body):
    feed = {"x": np.array([[-9, -0.3, 0], [0.4, 7.6, 20]], "float32"), "image": np.zeros((1, 3, 2, 2), "float32")}
    result = lowered(model(body, "float[N,3]"), TENSORRT | {"approximate": True}, feeds=[feed])
    assert {(zero.dtype.name, zero.any()) for zero in zero_points(result)} == {("int8", False)}
    assert [row.rule for row in result.report.target.approximations] == ["quantize_to_int8"]


def test_a_pair_with_two_zero_points_is_not_shifted():
    text = model("q = QuantizeLinear(x, s, low) y = DequantizeLinear(q, s, middle)")
    assert "quantize_to_int8" not in lowered(text, SIGNED, atol=0).rules


def test_a_target_without_small_integers_computes_the_steps_in_floats():
    lowered(product("low", "zs"), {"dtypes": ["float32"]}, atol=0)


def test_float8_is_not_rounded_like_an_integer():
    text = model("q = QuantizeLinear<output_dtype = 17>(x, s) y = DequantizeLinear(q, s)", opset=21)
    refused(text, without("QuantizeLinear", "DequantizeLinear"))


def integer_op(node, source="x", output="float[2,3]", opset=17):
    return model(
        f"q = QuantizeLinear({source}, s, middle) r = {node} y = DequantizeLinear(r, out, middle)", output, opset
    )


IMAGE = {"source": "image", "output": "float[1,3,A,B]"}
OWN, OUT = "q, s, middle", "out, middle"


@pytest.mark.parametrize(
    ("node", "options"),
    [
        (f"QLinearConv({OWN}, w_c, ss, zeros, {OUT}, w_b)", IMAGE),
        (f"QLinearMatMul({OWN}, w_i, ss, zeros, {OUT})", {}),
        (f"com.microsoft.QGemm<transB = 1>({OWN}, w_i, ss, zeros, w_b, {OUT})", {}),
        (f"com.microsoft.QLinearMul({OWN}, {OWN}, {OUT})", {}),
        (f"com.microsoft.QLinearLeakyRelu<alpha = 0.5>({OWN}, {OUT})", {}),
        (f"com.microsoft.QLinearGlobalAveragePool<channels_last = 0>({OWN}, {OUT})", IMAGE),
        (f"com.microsoft.QLinearConcat<axis = 0>({OUT}, {OWN}, {OWN})", {"output": "float[4,3]"}),
    ],
)
def test_an_integer_op_becomes_its_float_op_between_int8_pairs(node, options):
    result = lowered(integer_op(node, **options), TENSORRT)
    assert result.ops.count("QuantizeLinear") == 2
    assert {zero.dtype.name for zero in zero_points(result)} == {"int8"}


@pytest.mark.parametrize(
    ("node", "options", "lacking"),
    [
        (f"QLinearMatMul({OWN}, w_i, s, zero, {OUT})", {}, ["MatMul"]),
        (f"QLinearConv({OWN}, w_c, ss, zeros, {OUT})", IMAGE | {"opset": 12}, []),
        (f"com.microsoft.QGemm<alpha = 2.0>({OWN}, w_i, s, zero, w_b, {OUT})", {}, []),
        (
            f"com.microsoft.QLinearGlobalAveragePool<channels_last = 1>({OWN}, {OUT})",
            IMAGE | {"output": "float[1,1,1,2]"},
            [],
        ),
    ],
)
def test_other_integer_ops_stay(node, options, lacking):
    op = node.replace("<", "(").partition("(")[0]
    assert [row.op for row in refused(integer_op(node, **options), without(op, *lacking))] == [op.split(".")[-1]]


@pytest.mark.parametrize(
    ("source", "node", "output"),
    [
        ("x", "MatMulInteger(q, w_u, z, zs)", "float[2,3]"),
        ("image", "ConvInteger<pads = [1, 0, 0, 1]>(q, w_c, z)", "float[1,3,3,3]"),
    ],
)
def test_dynamic_quantization_becomes_float_arithmetic(source, node, output):
    text = model(f"q, k, z = DynamicQuantizeLinear({source}) i = {node} f = Cast<to = 1>(i) y = Mul(f, k)", output)
    zeros = {"x": np.zeros((2, 3), "float32"), "image": np.zeros((1, 3, 2, 2), "float32")}
    lacking = without("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger")
    lowered(text, lacking, feeds=[*judge.generated_feeds(text), zeros])


def test_integer_sums_that_floats_would_round_stay():
    text = "g (uint8[1,K] a, uint8[K,1] b) => (int32[1,1] y) { y = MatMulInteger(a, b) }"
    lowered(text.replace("K", "258"), without("MatMulInteger"))
    refused(text.replace("K", "259"), without("MatMulInteger"))


def test_weights_of_four_bits_are_widened_for_an_older_opset():
    text = """g (float[2] x) => (float[2] y) <float s = {0.5}, int4[2] w = {120}> {
      d = DequantizeLinear(w, s)
      y = Mul(x, d)
    }"""
    assert "DequantizeLinear" in lowered(text, {"opset": 17}, 21).ops


def through_bytes(dtype):
    return f"""g ({dtype}[2,3] x) => (float[3,2] y) {{ b = Cast<to = 2>(x) t = Transpose(b) y = Cast<to = 1>(t) }}"""


def test_small_integers_are_moved_as_int32():
    feed = {"x": np.array([[0, 0.9, 1.5], [127.5, 254.9, 255]], "float32")}
    lowered(through_bytes("float"), {"dtypes": ["float32", "int32"]}, feeds=[feed], atol=0)


@pytest.mark.parametrize(("dtype", "dtypes"), [("int32", ["float32", "int32"]), ("float", ["float32"])])
def test_a_cast_that_may_wrap_or_truncate_goes_only_with_approximations(dtype, dtypes):
    assert "allow `approximate`" in {row.help for row in refused(through_bytes(dtype), {"dtypes": dtypes})}


def test_small_integers_that_are_computed_with_stay():
    refused(
        through_bytes("float").replace("Transpose(b)", "Add(b, b)").replace("3,2", "2,3"),
        without(dtypes=["float32", "int32"]),
    )


def test_verification_takes_another_step_at_a_tie_for_rounding():
    """The scales put one sum in a hundred halfway between two steps."""
    text = with_weights("""<ir_version: 7, opset_import: ["" : 13]>
    g (float[1,4,32,32] x, int8[4,4,1,1] w_c) => (float[1,4,32,32] y)
    <float s = {0.03}, int8 z = {0}, float t = {0.01}> {
      q = QuantizeLinear(x, s, z)  c = QLinearConv(q, s, z, w_c, t, z, s, z)  y = DequantizeLinear(c, s, z)
    }""")
    result = run_spec(text, {"target": "tensorrt"})
    assert (result.report.target.fits, result.report.warnings) == (True, [])
    feed = judge.generated_feeds(text)[0]
    before, after = (judge.session(one).run(None, feed)[0] for one in (text, result.model))
    assert np.abs(np.rint((after - before) / 0.03)).max() <= 1


def test_the_inside_of_an_integer_op_is_not_approximated():
    text = model(f"q = QuantizeLinear(x, s, low) y = QLinearMatMul(q, s, low, w_i, s, zero, {OUT})", "uint8[2,3]")
    symmetric = {op: {"symmetric": True} for op in ("QuantizeLinear", "DequantizeLinear")}
    target = {"exclude_ops": ["QLinearMatMul"], "limits": symmetric, "approximate": True}  # TensorRT makes no uint8
    assert lowered(text, target).report.target.approximations == []
