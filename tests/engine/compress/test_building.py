"""Every form of every kind of layer, built without a search."""

import numpy as np
import onnx
import pytest

from graphmill.engine.compress.bases import Basis
from graphmill.engine.compress.building import Builder
from graphmill.engine.compress.calibration import Calibration, Calibrator, InputSummary
from graphmill.engine.compress.chains import averages_overlapping_windows, find_chains
from graphmill.engine.compress.encoding import Encoding
from graphmill.engine.compress.forms import offered_forms
from graphmill.engine.compress.forms.base import Choice, Conditions
from graphmill.engine.compress.forms.integers import Dynamic, DynamicRows, DynamicTwice, Static
from graphmill.engine.compress.forms.weights import CastWeights, DequantizedWeights
from graphmill.engine.compress.layers import find_layers
from graphmill.engine.compress.ranges import Histogram, Range
from graphmill.engine.formats import load_model
from graphmill.engine.formats.onnx.files import to_bytes
from graphmill.engine.ir import Graph, Model, Value
from graphmill.engine.job import JobFiles
from graphmill.engine.runtime.protocol import Capability
from graphmill.engine.runtime.runner import REFERENCE
from graphmill.engine.spec.compress import CompressSpec
from graphmill.engine.targets import Target
from tests.support import compress_traps
from tests.support.compressing import deployed
from tests.support.judge import session

INSTALLED = REFERENCE.capabilities & ~REFERENCE.describe().missing
FORMS = [
    form
    for form in dict.fromkeys(
        form
        for goal in ("speed", "size")
        for capabilities in (INSTALLED, Capability.NONE)
        for has_samples in (True, False)
        for form in offered_forms(
            Conditions(CompressSpec(goal=goal), Target(None, Model(Graph())), capabilities, has_samples)
        )
    )
    if Capability.CAST_INT4 in INSTALLED or (type(form), form.encoding.type) != (CastWeights, "int4")
]
INT4 = DequantizedWeights("int4_blocks", Encoding("int4", 7, 32))
STATIC = next(form for form in FORMS if isinstance(form, Static))
FIRST_ROWS = """n = Shape<start = 1, end = 2>(x) zero = Constant<value_ints = [0]>() one = Constant<value_ints = [1]>()
    p = Slice(w, zero, n, one)"""
BIDIRECTIONAL = """lengths = Constant<value = int32[3] {4, 1, 3}>()
    "", y = LSTM<hidden_size = 6, direction = "bidirectional", layout = 0, clip = 0.5>(x, w, r, , lengths)"""
LAYERS = {
    "matmul": ((3, 70), "y = MatMul(x, w)", {"w": (70, 9)}),
    "weight_on_the_left": ((70, 3), "y = MatMul(w, x)", {"w": (9, 70)}),
    "stacked": ((2, 3, 70), "y = MatMul(x, w)", {"w": (2, 70, 9)}),
    "gemm": ((3, 70), "y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, w, b)", {"w": (9, 70), "b": (9,)}),
    "plain_gemm": ((3, 70), "y = Gemm(x, w, b)", {"w": (70, 9), "b": (9,)}),
    "grouped_conv": ((1, 8, 5, 5), "y = Conv<group = 2>(x, w, b)", {"w": (6, 4, 3, 3), "b": (6,)}),
    "conv_transpose": ((1, 8, 3, 3), "y = ConvTranspose(x, w)", {"w": (8, 3, 3, 3)}),
    "grouped_conv_transpose": ((1, 8, 3, 3), "y = ConvTranspose<group = 2>(x, w)", {"w": (8, 3, 3, 3)}),
    "lstm": ((2, 1, 9), "y = LSTM<hidden_size = 6>(x, w, r)", {"w": (1, 24, 9), "r": (1, 24, 6)}),
    "bidirectional_lstm": ((4, 3, 9), BIDIRECTIONAL, {"w": (2, 24, 9), "r": (2, 24, 6)}),
    "table": ((3, 5), "i = ArgMax<axis = 1>(x) y = Gather(w, i)", {"w": (5, 70)}),
    "sliced_table": ((1, 3, 70), FIRST_ROWS + " y = Mul(x, p)", {"w": (1, 9, 70)}),
    "tied": ((3, 5), "i = ArgMax<axis = 1>(x) e = Gather(w, i) t = Transpose(w) y = MatMul(e, t)", {"w": (5, 70)}),
    "also_added": ((9, 70), "t = Transpose(w) a = Add(x, t) y = MatMul(a, w)", {"w": (70, 9)}),
}
CHAIN = """a = Conv<pads = [1, 1, 1, 1]>(x, w1) b = Relu(a) c = Conv<pads = [1, 1, 1, 1]>(b, w2) d = Add(c, b)
    e = MaxPool<kernel_shape = [2, 2]>(d) y = Conv(e, w3)"""


def loaded(tmp_path, shape, body, weights):
    rng = np.random.default_rng(0)
    arrays = {name: compress_traps.normal(rng, *dims, fan_in=70) for name, dims in weights.items()}
    proto = compress_traps.build(
        f"g (float[{', '.join(map(str, shape))}] x) => (float[] y) {{ {body} }}", opset=21, ir_version=10, **arrays
    )
    onnx.save(proto, tmp_path / "in.onnx")
    return (
        proto,
        load_model(JobFiles(tmp_path / "in.onnx")),
        {"x": compress_traps.normal(rng, *(1 if size == "?" else size for size in shape))},
    )


def built(model, choices, calibration=None):
    """Builds with one wide range for every activation."""
    calibration = calibration or Calibration()
    calibration.ranges = dict.fromkeys(model.graph.values(), Range(-4, 4))
    chained = [layer for layer, choice in choices.items() if layer.is_conv and choice.form.is_calibrated]
    result = Builder(model, calibration).build(choices, find_chains(model, chained, averages_overlapping_windows))
    assert not result.refused
    return onnx.load_from_string(to_bytes(result.model))


def relative_error(original, result, feed, optimized=True):
    wanted, got = (session(model, optimized=optimized).run(None, feed)[0] for model in (original, result))
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


def ops_as_run(model, tmp_path):
    deployed(model, tmp_path / "as_run.onnx")
    return [node.op_type for node in onnx.load(tmp_path / "as_run.onnx").graph.node]


@pytest.mark.parametrize("kind", LAYERS)
def test_each_form_computes_the_layer_from_one_small_copy(tmp_path, kind):
    proto, model, feed = loaded(tmp_path, *LAYERS[kind])
    layers = find_layers(model)
    for form in (form for form in FORMS if form.takes(layers[0])):
        result = built(model, dict.fromkeys(layers, Choice(form)))
        tolerance = {"int4": 0.2, "int5": 0.1, "int6": 0.05, "int8": 0.05, "float16": 1e-3}[form.encoding.type]
        for optimized in (True, False):
            assert 0 < relative_error(proto, result, feed, optimized) < tolerance, form
        large = [tensor for tensor in result.graph.initializer if tensor.name[1:] == f"_{form.encoding.type}"]
        assert len(large) == len(layers), form
        floats = (tensor for tensor in result.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT)
        assert all(np.prod(tensor.dims) < 128 for tensor in floats), form


@pytest.mark.parametrize("kind", ["matmul", "grouped_conv", "lstm"])
def test_signed_weights_of_integer_kernels_cannot_saturate(tmp_path, kind):
    _, model, _ = loaded(tmp_path, *LAYERS[kind])
    layers = find_layers(model)
    for form in (form for form in FORMS if isinstance(form, Static | Dynamic) and form.name.startswith("int8")):
        if form.takes(layers[0]):
            result = built(model, dict.fromkeys(layers, Choice(form)))
            stored = next(tensor for tensor in result.graph.initializer if tensor.name == "w_int8")
            assert 2 * 255 * int(abs(onnx.numpy_helper.to_array(stored)).max()) < 2**15


def test_the_runtime_fuses_a_dynamic_product(tmp_path):
    _, model, _ = loaded(tmp_path, *LAYERS["matmul"])
    for form in (form for form in FORMS if type(form) is Dynamic):
        assert ops_as_run(built(model, {find_layers(model)[0]: Choice(form)}), tmp_path) == ["DynamicQuantizeMatMul"]


@pytest.mark.parametrize(
    "body",
    [
        "y = LSTM<hidden_size = 6>(x, w, r) z = LSTM<hidden_size = 6>(x, w, r)",
        "v = Neg(w) y = LSTM<hidden_size = 6>(x, v, r)",
        "y = LSTM<hidden_size = 6, layout = 1>(x, w, r)",
    ],
)
def test_an_lstm_gets_no_integer_kernel_unless_it_can_take_both_weights(tmp_path, body):
    shape, _, weights = LAYERS["lstm"]
    layers = find_layers(loaded(tmp_path, shape, body, weights)[1])
    assert not any(form.rounds_inputs for form in FORMS for layer in layers if form.takes(layer))


def test_a_chain_of_convolutions_stays_in_int8(tmp_path):
    proto, model, feed = loaded(tmp_path, (1, 8, 6, 6), CHAIN, dict.fromkeys(["w1", "w2", "w3"], (8, 8, 3, 3)))
    result = built(model, dict.fromkeys(find_layers(model), Choice(STATIC)))
    ops = ops_as_run(result, tmp_path)
    assert (ops.count("QLinearAdd"), "Conv" in ops, "Add" in ops) == (1, False, False)
    assert relative_error(proto, result, feed) < 0.15


@pytest.mark.parametrize(
    "between",
    [
        "s = Sigmoid(a) b = Mul(a, s)",
        "b = LeakyRelu(a)",
        "p, q = Split<axis = 1, num_outputs = 2>(a) b = Concat<axis = 1>(q, p)",
        "k = Constant<value_floats = [1.0, 1.0, 2.0, 2.0]>() b = Resize(a, , k)",
        "k = Constant<value_ints = [1, 16, 2, 8]>() r = Reshape(a, k) b = Transpose<perm = [0, 1, 3, 2]>(r)",
    ],
)
def test_light_ops_between_convolutions_stay_in_int8(tmp_path, between):
    body = f"a = Conv(x, w1) {between} y = Conv(b, w2)"
    proto, model, feed = loaded(tmp_path, (1, 16, 4, 4), body, dict.fromkeys(["w1", "w2"], (16, 16, 1, 1)))
    result = built(model, dict.fromkeys(find_layers(model), Choice(STATIC)))
    ops = ops_as_run(result, tmp_path)
    assert (ops.count("QuantizeLinear"), ops.count("DequantizeLinear")) == (1, 1)
    assert relative_error(proto, result, feed) < 0.15


def test_the_runtime_does_not_quantize_a_float_layer_between_int8_ones(tmp_path):
    body = "a = Conv(x, w1) b = Conv(a, w2) y = Conv(b, w3)"
    _, model, _ = loaded(tmp_path, (1, 16, 4, 4), body, dict.fromkeys(["w1", "w2", "w3"], (16, 16, 1, 1)))
    result = built(model, dict.fromkeys(find_layers(model)[::2], Choice(STATIC)))
    assert ops_as_run(result, tmp_path).count("QLinearConv") == 2


@pytest.mark.parametrize(("stride", "kernel"), [(1, "AveragePool"), (2, "QLinearAveragePool")])
def test_an_average_over_overlapping_windows_stays_float(tmp_path, stride, kernel):
    body = f"""a = Conv(x, w1) b = AveragePool<kernel_shape = [2, 2], strides = [{stride}, {stride}]>(a)
        c = Concat<axis = 2>(b, b) y = Conv(c, w2)"""
    proto, model, feed = loaded(tmp_path, (1, 16, 4, 4), body, dict.fromkeys(["w1", "w2"], (16, 16, 1, 1)))
    result = built(model, dict.fromkeys(find_layers(model), Choice(STATIC)))
    assert {kernel, "QLinearConcat"} <= set(ops_as_run(result, tmp_path))
    assert relative_error(proto, result, feed) < 0.15


def test_a_dead_channel_keeps_its_bias_in_a_static_layer(tmp_path):
    case = compress_traps.dead_channels()
    onnx.save(case.model, tmp_path / "in.onnx")
    model = load_model(JobFiles(tmp_path / "in.onnx"))
    result = built(model, {find_layers(model)[0]: Choice(STATIC)})
    assert relative_error(case.model, result, {"x": np.zeros((1, 64, 12, 12), "float32")}) < 0.02


@pytest.mark.parametrize("kind", ["gemm", "grouped_conv"])
def test_a_corrected_bias_cancels_the_error_on_the_mean_input(tmp_path, kind):
    proto, model, feed = loaded(tmp_path, *LAYERS[kind])
    (layer,), channels = find_layers(model), feed["x"].shape[1]
    mean = np.linspace(1, 2, channels, dtype="float32")
    summary = InputSummary(channels)
    summary.add(mean[None, :, None])
    feed = {"x": np.broadcast_to(mean.reshape(-1, *[1] * (feed["x"].ndim - 2)), feed["x"].shape).copy()}
    plain = built(model, {layer: Choice(INT4)})
    corrected = built(model, {layer: Choice(INT4, Basis(mean))}, Calibration({layer: summary}))
    assert relative_error(proto, corrected, feed) < 1e-5 < 1e-2 < relative_error(proto, plain, feed) < 0.3


def calibrated(layers, draw, tmp_path, rotates=False):
    calibrator = Calibrator(layers, [], 8, 16, tmp_path)
    for _ in range(16):
        calibrator.add({layers[0].node.inputs[0]: draw()})
    return calibrator.finish([], lambda share: None, is_signed=False, rotates=rotates)


@pytest.mark.parametrize("rotates", [False, True])
@pytest.mark.parametrize(
    ("shape", "body", "weight"),
    [
        ((40, 96), "y = MatMul(x, w)", (96, 16)),
        ((1, 96, 9, 9), "y = Conv<pads = [2, 1, 2, 1], dilations = [2, 1]>(x, w)", (16, 96, 3, 3)),
    ],
)
def test_compensated_rounding_cuts_the_error_on_fresh_correlated_inputs(tmp_path, shape, body, weight, rotates):
    proto, model, _ = loaded(tmp_path, shape, body, {"w": weight})
    (layer,), rng = find_layers(model), np.random.default_rng(1)
    mixing = rng.standard_normal((6, 96)) * rng.uniform(0.2, 5, 96)

    def draw():
        sources = rng.standard_normal((shape[0], *shape[2:], 6))
        return np.moveaxis(sources @ mixing, -1, 1).astype("float32", order="C")

    learned, feed = calibrated([layer], draw, tmp_path, rotates), {"x": draw()}
    assert [basis.block for basis in learned.bases[layer]] == [0, *[32] * (rotates and layer.is_matrix)]
    for basis in (None, *learned.bases[layer]):
        plain, compensated = (built(model, {layer: Choice(INT4, basis)}, one) for one in (None, learned))
        assert relative_error(proto, compensated, feed) < 0.5 * relative_error(proto, plain, feed)


def test_rounding_is_not_compensated_where_other_samples_show_no_gain(tmp_path):
    _, model, _ = loaded(tmp_path, (8, 96), "y = MatMul(x, w)", {"w": (96, 16)})
    (layer,), rng = find_layers(model), np.random.default_rng(1)
    assert not calibrated([layer], lambda: compress_traps.normal(rng, 8, 96), tmp_path).feedback


def test_a_rotation_cuts_the_error_of_outliers_that_move_between_channels(tmp_path):
    body = "a = MatMul(x, w) b = MatMul(x, v) y = Add(a, b)"
    proto, model, _ = loaded(tmp_path, (2, 5, 192), body, dict.fromkeys("wv", (192, 16)))
    layers, rng = find_layers(model), np.random.default_rng(1)

    def draw():
        return (1 + rng.standard_normal((2, 5, 192)) + 100 * np.eye(192)[rng.integers(192, size=(2, 5))]).astype("f4")

    learned, form = (
        calibrated(layers, draw, tmp_path, rotates=True),
        Dynamic("uint8", Encoding("int8"), is_unsigned=True),
    )
    smoothed, rotated = (built(model, {one: Choice(form, learned.bases[one][at]) for one in layers}) for at in (0, 1))
    feed = {"x": draw()}
    assert relative_error(proto, rotated, feed) < 0.7 * relative_error(proto, smoothed, feed)
    assert [node.op_type for node in rotated.graph.node].count("MatMul") == 1


@pytest.mark.parametrize("rows", [3, 0])
@pytest.mark.parametrize("block", [0, 32])
def test_a_tied_table_undoes_the_basis_of_its_product(tmp_path, block, rows):
    proto, model, _ = loaded(tmp_path, ("?", 5), LAYERS["tied"][1], {"w": (5, 96)})
    (layer,), rng = find_layers(model), np.random.default_rng(1)
    basis, feed = (
        Basis(rng.uniform(0.5, 2, 96).astype("f4") * rng.choice([-1, 1], 96).astype("f4"), block),
        {"x": rng.random((rows, 5), "f4")},
    )
    for form in (form for form in FORMS if form.takes(layer) and form.rounds_inputs and not form.is_calibrated):
        if form.encoding.type == "int8" and not form.watched(layer):
            results = (session(one).run(None, feed)[0] for one in (proto, built(model, {layer: Choice(form, basis)})))
            np.testing.assert_allclose(*results, atol=0.06, err_msg=form.name)


@pytest.mark.parametrize("kind", [DynamicRows, DynamicTwice])
def test_a_loud_row_does_not_drown_the_others(tmp_path, kind):
    proto, model, feed = loaded(tmp_path, *LAYERS["matmul"])
    feed["x"][0] *= 300
    errors = {}
    for form in (form for form in FORMS if type(form) in (Dynamic, kind) and form.is_unsigned):
        result = built(model, {find_layers(model)[0]: Choice(form)})
        wanted, got = (deployed(one).run(None, feed)[0][1:] for one in (proto, result))
        errors[type(form)] = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    assert errors[kind] < 0.02 < 0.5 < errors[Dynamic]


def test_a_range_ignores_a_lone_extreme_but_not_frequent_large_values():
    values, highs = np.random.default_rng(0).standard_normal(4_000_000).astype("float32"), []
    for extremes in (1, 1000):
        values[:extremes] = 40
        histogram = Histogram()
        histogram.add(values)
        highs.append(histogram.best_range(Value(), is_signed=False).high)
    assert highs[0] < highs[1] == 40
