from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.rewrite.registry import all_rules
from tests.support import judge
from tests.support.rewriting import optimized, parse, run_spec
from tests.support.sketch import sketch

FAULTS = Path(__file__).parents[3] / "faults"
X, IMAGE = "float[N,4,6] x", "float[N,4,5,5] x"
BOXES = "r = Reshape([0.0,0.5,3.0,4.0], [1,4]); y = RoiAlign<output_height=2, output_width=2>(x, r, [0])"


def raised(model, opset):
    return optimized(model, options={"opset": opset, "skip": [found.name for found in all_rules()]})


@pytest.mark.parametrize(
    ("inputs", "body", "old", "new"),
    [
        (X, "a = Slice<starts=[1], ends=[3], axes=[1]>(x); y = Slice<starts=[0], ends=[1]>(a)", 9, 21),
        (X, "a = Pad<pads=[0,1,0,0,0,2], value=1.5>(x); y = Clip<max=0.5>(a); z = Clip<min=0.0>(a)", 9, 11),
        ("double[N,4] x", 'a = Pad<pads=[0,1,0,0], value=1.5>(x); y = Pad<pads=[0,1,0,0], mode="edge">(a)', 9, 21),
        (X, "y, z = TopK<k=2>(x)", 9, 21),
        (X, "a, m = Dropout<ratio=0.3>(x); y = Sin(a)", 7, 21),
        (X, "a = Unsqueeze<axes=[0]>(x); b = Squeeze<axes=[0]>(a); y0, y1 = Split<axis=2, split=[1,5]>(b)", 11, 21),
        (X, "y0, y1 = Split<axis=1>(x)", 11, 21),
        (X, "y = ReduceSum<axes=[1]>(x); z0 = ReduceMax<axes=[-1], keepdims=0>(x); z1 = ReduceMean(x)", 11, 18),
        (X, "y0 = Softmax(x); y1 = LogSoftmax<axis=2>(x); y2 = Hardmax<axis=-2>(x)", 11, 13),
        ("float[N,4,1,1] x", "y = Softmax(x); z = Softmax<axis=0>(x)", 11, 21),
        (IMAGE, "y = BatchNormalization<spatial=1>(x, W[4], W[4], W[4], P[4])", 7, 21),
        (IMAGE, "y = Upsample<scales=[1.0,1.0,2.0,1.7]>(x)", 7, 21),
        (IMAGE, 'y = Upsample<mode="linear">(x, [1.0,1.0,2.0,1.7])', 9, 11),
        (IMAGE, "y = Upsample(x, [1.0,1.0,2.0,1.7])", 9, 10),
        (IMAGE, 'y = Resize(x, [1.0,1.0,0.7,1.7]); z = Resize<mode="linear">(x, [1.0,1.0,0.7,1.7])', 10, 21),
        (
            IMAGE,
            'y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">'
            "(x, W[0], W[0], [1,4,8,3])",
            11,
            21,
        ),
        (IMAGE, "y = MeanVarianceNormalization<across_channels=1>(x); z = MeanVarianceNormalization(x)", 8, 12),
        ("int64[N] x", "y = OneHot(x, 3, [0.0,1.0])", 9, 21),
        ("float[3] x", "y = Scatter(x, [2,0], W[2])", 9, 21),
        (IMAGE, BOXES, 10, 21),
        ("float[2,4,5,5] x", 'y = GridSample(x, W[2,3,3,2]); z = GridSample<mode="bicubic">(x, W[2,3,3,2])', 16, 21),
        ("float[N,4,8,1] x", "y = DFT(x); z = DFT<axis=2>(x)", 17, 21),
        (IMAGE, "y = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1, count_include_pad=1>(x)", 11, 21),
    ],
)
def test_the_raised_model_computes_the_same(inputs, body, old, new):
    assert raised(sketch(inputs, body, old), new).model.opset_import[0].version == new


def test_group_norm_parameters_are_repeated_for_each_channel():
    old = sketch(IMAGE, "y = GroupNormalization<num_groups=2>(x, W[2], W[2])", 18)
    assert optimized(old, options={"opset": 21}).ops == ["GroupNormalization"]


def test_names_and_metadata_are_kept():
    model = sketch(X, "[first] a = Unsqueeze<axes=[0]>(x); [second] y = Softmax(a)", 11)
    model.graph.node[0].doc_string = "a note"
    first, *rest = raised(model, 21).model.graph.node
    assert (first.name, first.output, first.doc_string) == ("first", ["a"], "a note")
    assert [node.name for node in rest if node.op_type == "Softmax"] == ["second"]


@pytest.mark.parametrize(("ir_version", "opset", "expected"), [(3, 13, 7), (3, 21, 10), (10, 13, 10)])
def test_ir_version_rises_only_as_needed(ir_version, opset, expected):
    text = "g (float[N,2] x, float[2] w) => (float[N,2] y) <float[2] w = {1, 2}> { y = Mul(x, w) }"
    assert raised(parse(text, 8, ir_version), opset).model.ir_version == expected


def test_subgraphs_and_functions_are_raised_too():
    model = parse("""
        <ir_version: 8, opset_import: ["" : 11, "local" : 1]>
        g (float[N,3] x, bool c) => (float[N,1] y) {
          w = local.Wave(x)
          y = If(c) <then_branch = t () => (float[N,1] a) { a = ReduceMax<axes=[1]>(w) },
                     else_branch = e () => (float[N,1] b) { b = local.Outer(w) }>
        }
        <domain: "local", opset_import: ["" : 11]> Wave (v) => (w) { w = Sin(v) }
        <domain: "local", opset_import: ["local" : 1]> Outer (v) => (w) { w = local.Total<over=[1]>(v) }
        <domain: "local", opset_import: ["" : 11]> Total <over> (v) => (w) { w = ReduceSum<axes: ints = @over>(v) }
    """)
    (kept,) = raised(model, 21).model.functions
    assert (kept.name, kept.opset_import[0].version) == ("Wave", 21)


@pytest.mark.parametrize(
    ("tail", "pairs"),
    [
        ("t = Transpose(d)  y = Sin(t)", 2),
        ("t = Unsqueeze<axes=[0]>(d)  p = MaxPool<kernel_shape=[2]>(t)  y = Squeeze<axes=[0]>(p)", 4),
        ("t = Transpose(d)  r = QuantizeLinear(t, scale, zero)  y = DequantizeLinear(r, scale, zero)", 2),
    ],
)
def test_signed_quantization_still_loads_with_the_runtimes_own_optimizations(tail, pairs):
    text = f"""g (float[N,4] x) => (float[?,?] y) <float scale = {{0.1}}, int64 wide = {{3}}> {{
      zero = Cast<to=3>(wide)
      q = QuantizeLinear(x, scale, zero)  d = DequantizeLinear(q, scale, zero)  {tail} }}"""
    result = optimized(text, 11, options={"opset": 21})
    assert result.ops.count("QuantizeLinear") == pairs
    onnxruntime.InferenceSession(result.model.SerializeToString())


def test_half_precision_is_quantized_to_the_same_integers():
    model = sketch("float16[1] x", "y = QuantizeLinear(x, 0.1)", 21, "float16")
    optimized(model, feeds=[{"x": np.array([0.25], "float16")}], options={"opset": 23})


def test_a_default_that_the_checker_needs_is_written_out():
    onnx.checker.check_model(raised(sketch(IMAGE, "y = MeanVarianceNormalization(x)", 9), 21).model, full_check=True)


def test_an_op_that_ran_only_as_its_function_body_is_named():
    with pytest.raises(InvalidSpecError, match="runs PRelu"):
        raised(sketch("double[N,2] x", "y = PRelu(x, W[2])", 17, "float64"), 23)


def test_the_new_opset_allows_fusion():
    body = "d = Div(x, 1.4142135); e = Erf(d); a = Add(e, 1.0); m = Mul(x, a); y = Mul(m, 0.5)"
    assert optimized(sketch(X, body, 11), options={"opset": 21}).ops == ["Gelu"]


@pytest.mark.parametrize(
    ("body", "old", "new", "message"),
    [
        ("y = Sin(x)", 13, 11, "cannot be lowered to 11"),
        ("y = Sin(x)", 13, onnx.defs.onnx_opset_version() + 1, "there is no opset"),
        ("y = Relu(x)", 6, 13, "the oldest to raise is 7"),
        ("[noise] y = RandomNormalLike(x)", 13, 22, r"RandomNormalLike \(node 'noise'\) at opset 13"),
        ("y = Affine<alpha=2.0, beta=1.0>(x)", 8, 21, "runs Affine"),
        ("a = ThresholdedRelu(x)  y = ScaledTanh<alpha=2.0, beta=1.0>(a)", 8, 21, "runs ScaledTanh"),
        ("a, y = Dropout(x)", 9, 13, "its mask is read"),
        ("y = BatchNormalization<spatial=0>(x, x, x, x, x)", 7, 13, "spatial=0"),
    ],
)
def test_refusals_name_the_cause(body, old, new, message):
    with pytest.raises(InvalidSpecError, match=message):
        run_spec(
            parse(f"g (float[N] x) => (float[N] y) {{ {body} }}", old), {"verify": False, "optimize": {"opset": new}}
        )


def test_a_negative_one_hot_index_still_selects_nothing():
    result = run_spec(
        judge.load(FAULTS / "onehot9_negative_index_raised.onnxtxt"), {"verify": False, "optimize": {"opset": 11}}
    )
    (rows,) = judge.session(result.model).run(None, {"x": np.array([-1, 0, 2])})
    assert rows.tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 1]]


def test_an_old_layer_norm_gets_operands_of_one_dtype():
    original = judge.load(FAULTS / "raise_old_layer_norm_mixed.onnxtxt")
    onnx.checker.check_model(optimized(original, tolerance=2e-3, options={"opset": 17}).model, full_check=True)


@pytest.mark.parametrize("opset", [13, 14])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_an_old_softmax_still_takes_empty_input(opset, axis):
    shapes = [(2, 3, 2, 2), (0, 3, 2, 2), (2, 0, 2, 2), (2, 3, 0, 2), (2, 3, 2, 0)]
    feeds = [{"x": np.random.default_rng(0).normal(size=shape).astype("float32")} for shape in shapes]
    optimized(sketch("float[A,B,C,D] x", f"y = Softmax<axis={axis}>(x)", 11), feeds=feeds, options={"opset": opset})


@pytest.mark.parametrize(
    ("body", "old", "new", "message"),
    [
        ("h = Cast<to=10>(x)  n = LayerNormalization(x, h, h)  y = Cast<to=1>(n)", 14, 17, "its scale is float16"),
        ("i = Cast<to=6>(x)  e = Erf(i)  y = Cast<to=1>(e)", 11, 13, "no longer takes integers"),
        ("f = Cast<to=18>(x)  y = Cast<to=1>(f)", 21, 24, "casts an infinity to NaN"),
        ("y = Attention(x, x, x, m)", 23, 24, "broadcast over the keys"),
    ],
)
def test_a_changed_meaning_is_refused(body, old, new, message):
    model = parse(f"g (float[1,1,4,4] x, float[4,1] m) => (float[1,1,4,4] y) {{ {body} }}", old, 11)
    with pytest.raises(InvalidSpecError, match=message):
        run_spec(model, {"verify": False, "optimize": {"opset": new}})
