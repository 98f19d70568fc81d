import numpy as np
import onnx
import pytest
from onnx.numpy_helper import from_array, to_array

import graphmill
from graphmill.cli.exits import StrictError, require_strict
from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.compress.forms.integers import Dynamic, DynamicLstm, Static
from graphmill.engine.compress.observer import Observer
from graphmill.engine.compress.probes import Probe
from graphmill.engine.compress.search import Search
from graphmill.engine.compress.sensitivity import LayerErrors
from graphmill.engine.cost import testbed
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.job import JobFiles
from graphmill.engine.pipeline import run_job, run_to_file
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.speed import SpeedComparison
from graphmill.engine.spec import parse_spec
from tests.support.compress_traps import CASES, build, dense, noise, normal
from tests.support.compressing import compressed, draw, mean_cosine, warning_codes

FEED = noise(4, 128)
SAMPLES = draw(FEED, 32)


def two_layers(opset=17):
    rng = np.random.default_rng(0)
    text = "g (float[n, 128] x) => (float[n, 128] y) { a = MatMul(x, w1) b = Relu(a) y = MatMul(b, w2) }"
    return build(text, opset=opset, w1=dense(rng, 128, 128), w2=dense(rng, 128, 128))


def forms(result):
    return [layer.form for layer in result.report.compress.layers]


def ops(result):
    return {f"{node.domain}.{node.op_type}".lstrip(".") for node in result.model.graph.node}


def pretend_time_ratio(monkeypatch, ratio):
    monkeypatch.setattr(testbed, "compare_speed", lambda *_: SpeedComparison(1, ratio, ratio, 0.02, 7))


@pytest.fixture(autouse=True)
def _skip_timing(monkeypatch):
    pretend_time_ratio(monkeypatch, 0.5)


def pretend_layer_times(monkeypatch, seconds):
    """Gives each form that runs these seconds, where float takes 1."""

    def time_forms(testbed, _model, wanted, **_):
        runtime = testbed.runtime
        return {(probe, form): seconds(form) if form else 1 for probe, form in wanted if probe.open(form, runtime)}, 0

    monkeypatch.setattr("graphmill.engine.compress.measuring.time_forms", time_forms)


@pytest.fixture
def _only_integer_kernels_gain(monkeypatch):
    pretend_layer_times(monkeypatch, lambda form: 0.5 if type(form) in (Static, Dynamic, DynamicLstm) else 1)


def test_the_report_describes_the_returned_file_and_later_stages_use_it():
    spec = {"verify": True, "order": "dfs", "partition": {"by": "stages", "count": 2}, "streams": True, "memory": True}
    model, shown = two_layers(), []
    result = compressed(model, SAMPLES, spec, shown.append, types=["int8"])
    report, names = result.report.compress, [node.name for node in result.model.graph.node]
    assert (report.status, report.search_samples, report.judged_samples) == ("compressed", 20, 12)
    assert report.size_ratio == pytest.approx(result.model.ByteSize() / model.ByteSize(), abs=1e-3)
    assert 1 - report.cosine == pytest.approx(1 - mean_cosine(model, result.model, SAMPLES), rel=0.2)
    assert sum(layer.error for layer in report.layers) == pytest.approx(1 - report.cosine, rel=0.01)
    assert result.report.order.nodes == names
    assert {node for part in result.report.partition.clusters for node in part.nodes} == set(names)
    assert "compress: judging" in shown
    require_strict(result.report)


def test_the_budget_is_spent_on_the_layer_that_matters_least():
    rng = np.random.default_rng(0)
    text = """g (float[n, 128] x) => (float[n, 128] y) {
        a = MatMul(x, loud) b = MatMul(x, quiet) c = Tanh(b) y = Add(a, c) }"""
    model = build(text, loud=10 * dense(rng, 128, 128), quiet=dense(rng, 128, 128))
    result = compressed(model, SAMPLES, min_cosine=0.999)
    layers = {layer.weight: layer for layer in result.report.compress.layers}
    assert (layers["loud"].form, layers["quiet"].form) == ("int8_weights", "int4_blocks")
    assert "int4_blocks is" in layers["loud"].reason


def test_an_output_of_one_number_is_judged_across_the_samples():
    weights = dense(np.random.default_rng(0), 2048, 1)
    model = build("g (float[1, 2048] x) => (float[1, 1] y) { a = MatMul(x, w) y = Abs(a) }", w=weights)
    assert forms(compressed(model, draw(noise(1, 2048), 16), min_cosine=0.9995))[0].startswith("int8")


def test_top1_is_a_budget_too():
    assert forms(compressed(two_layers(), SAMPLES, min_cosine=0.9)) == ["int4_blocks"] * 2
    strict = compressed(two_layers(), SAMPLES, min_cosine=0.9, min_top1=0.95)
    assert strict.report.compress.top1 >= 0.95
    assert forms(strict) != ["int4_blocks"] * 2


def test_estimates_that_are_far_too_high_are_corrected_by_measuring(monkeypatch):
    estimates = LayerErrors.estimates
    monkeypatch.setattr(LayerErrors, "estimates", lambda *args: {key: 20 * e for key, e in estimates(*args).items()})
    assert forms(compressed(two_layers(), SAMPLES[:8], types=["int4"], min_cosine=0.97)) == ["int4_blocks"] * 2


def test_a_candidate_that_misses_on_the_held_out_samples_is_not_returned(monkeypatch):
    load = Search.load
    monkeypatch.setattr(Search, "load", lambda *args: load(*args) / 3)
    result = compressed(two_layers(), SAMPLES, min_cosine=0.995)
    assert result.report.compress.candidates_judged > 1
    assert mean_cosine(two_layers(), result.model, SAMPLES) >= 0.995


def test_weights_are_fitted_tried_and_judged_on_different_samples(monkeypatch):
    judged, observed, make_judge, observe = [], [], Judge.__init__, Observer.observe
    monkeypatch.setattr(
        Judge, "__init__", lambda *args, **kw: judged.append(args[3].feeds()) or make_judge(*args, **kw)
    )
    monkeypatch.setattr(Observer, "observe", lambda *args: observed.append(args[1]) or observe(*args))
    compressed(two_layers(), SAMPLES[:16] * 3, types=["int8"])
    fitted, tried_on, held_out, calibrated = (
        {feed["x"].tobytes() for feed in feeds} for feeds in (observed[:5], *judged, observed)
    )
    assert (len(fitted), len(tried_on), len(held_out)) == (5, 5, 6)
    assert calibrated == fitted | tried_on and calibrated.isdisjoint(held_out) and fitted.isdisjoint(tried_on)


@pytest.mark.usefixtures("_only_integer_kernels_gain")
def test_speed_takes_integer_kernels_and_raises_the_opset_for_them():
    rng = np.random.default_rng(0)
    text = """g (float[1, 16, 8, 8] x) => (float[1, 16] y) {
        a = Conv(x, w1) b = Relu(a) c = Conv(b, w2) d = Flatten(c) y = MatMul(d, w3) }"""
    model = build(text, opset=11, w1=normal(rng, 16, 16, 3, 3), w2=normal(rng, 16, 16, 3, 3), w3=dense(rng, 256, 16))
    result = compressed(model, draw(noise(1, 16, 8, 8), 16), goal="speed")
    assert forms(result) == ["int8_static", "int8_static", "uint8_dynamic"]
    assert result.model.opset_import[0].version == 13
    assert mean_cosine(model, result.model, draw(noise(1, 16, 8, 8), 16, seed=1)) >= 0.99
    assert forms(compressed(model, [], goal="speed")) == ["int8_weights"] * 3


@pytest.mark.usefixtures("_only_integer_kernels_gain")
def test_all_nodes_that_do_the_work_of_a_layer_stand_in_its_place():
    result = compressed(two_layers(), SAMPLES[:8], goal="speed")
    op_of = {node.name: node.op_type for node in result.model.graph.node}
    edits = [edit for edit in result.report.rewrites if edit.rule == "compress" and edit.removed]
    heirs = [sorted(op_of[name] for name in edit.added) for edit in edits]
    assert heirs == [["Cast", "DynamicQuantizeLinear", "MatMulInteger", "Mul", "Mul"]] * 2


@pytest.mark.usefixtures("_only_integer_kernels_gain")
@pytest.mark.parametrize(
    ("target", "op"),
    [(None, "com.microsoft.DynamicQuantizeLSTM"), ({"opset": 21}, "LSTM")],
    ids=["onnxruntime", "other"],
)
def test_an_lstm_runs_in_integers_only_in_onnx_runtime(target, op):
    rng, feed = np.random.default_rng(0), noise(5, 1, 48)
    weights = {"w": normal(rng, 1, 128, 48, fan_in=48), "r": normal(rng, 1, 128, 32, fan_in=32)}
    model = build("g (float[t, 1, 48] x) => (float[t, 1, 1, 32] y) { y = LSTM<hidden_size = 32>(x, w, r) }", **weights)
    result = compressed(model, draw(feed, 8), {"target": target, "memory": True}, goal="speed")
    assert (result.report.compress.status, op in ops(result)) == ("compressed", True)
    assert mean_cosine(model, result.model, draw(feed, 8, seed=1)) >= 0.99


@pytest.mark.usefixtures("_only_integer_kernels_gain")
@pytest.mark.parametrize(("target", "zero_points"), [("tensorrt", {"int8"}), ("qnn", {"int8", "uint8"})])
def test_an_accelerator_gets_static_layers_with_the_activations_that_it_takes(target, zero_points):
    case = CASES["dead_channels"]()
    result = compressed(case.model, draw(case.feed, 4), {"target": target}, goal="speed")
    stored = {tensor.name: to_array(tensor) for tensor in result.model.graph.initializer}
    nodes = [node for node in result.model.graph.node if node.op_type == "DequantizeLinear" and len(node.input) == 3]
    assert {stored[node.input[2]].dtype.name for node in nodes} == zero_points
    assert (forms(result), result.report.target.fits) == (["int8_static"] * 2, True)


@pytest.mark.parametrize(
    ("change", "variants_load", "expected"),
    [("faster", 0.5, "dynamic"), ("none", 0.5, "int8_weights"), ("faster", 2, "int8_weights")],
)
def test_a_variant_wins_only_if_the_whole_model_is_faster_and_keeps_the_budget(
    monkeypatch, change, variants_load, expected
):
    def loads(search, plan, aim):
        is_variant = any(option.choice and option.choice.form.rounds_inputs for option in plan.options)
        return dict.fromkeys(measured(search, plan, aim), variants_load if is_variant else 0.01)

    measured = Search.loads
    pretend_layer_times(monkeypatch, lambda form: 1.2 if type(form) is Dynamic else 9)
    monkeypatch.setattr(Search, "loads", loads)
    monkeypatch.setattr(Search, "_is_faster", lambda *args, than: change == "faster")
    layers = compressed(two_layers(), SAMPLES[:8], goal="speed", types=["int8"]).report.compress.layers
    assert all(layer.form.endswith(expected) for layer in layers)
    assert ("whole model was measured" in layers[0].reason) == (expected == "dynamic")


def test_the_float_model_is_returned_if_nothing_is_faster(monkeypatch):
    pretend_time_ratio(monkeypatch, 0.99)
    result = compressed(two_layers(), SAMPLES, goal="speed", status="unchanged")
    assert "nothing within the budget is faster" in result.report.compress.reason
    assert (ops(result), warning_codes(result)) == ({"MatMul", "Relu"}, ["not_compressed"])


@pytest.mark.parametrize(
    ("target", "opset", "added"),
    [
        ("onnxruntime", 11, {"com.microsoft.MatMulNBits"}),
        ({"name": "any"}, 21, {"DequantizeLinear"}),
        ({"opset": 17}, 13, {"DequantizeLinear"}),
        ({"opset": 11}, 11, {"Cast", "Mul"}),
        ({"ops": ["MatMul", "Relu", "Cast"]}, 11, {"Cast"}),
        ({"dtypes": ["float32"]}, 11, set()),
    ],
)
def test_the_target_decides_the_forms_and_the_opset(target, opset, added):
    result = compressed(
        two_layers(opset=11),
        SAMPLES[:8],
        {"target": target},
        min_cosine=0.95,
        status="compressed" if added else "unchanged",
    )
    assert ops(result) - {"MatMul", "Relu"} == added
    assert (result.model.opset_import[0].version, result.report.target.fits) == (opset, True)


def test_without_samples_the_budget_is_not_shown():
    result = compressed(two_layers(), [], {"verify": True}, types=["int8"])
    assert result.report.compress.status == "compressed"
    assert "compressed_without_samples" in warning_codes(result)
    with pytest.raises(StrictError, match="budget"):
        require_strict(result.report)


@pytest.mark.parametrize(("rows", "judged"), [(1, 1), (16, 6)])
def test_one_batch_is_split_into_few_samples(rows, judged):
    result = compressed(two_layers(), draw(noise(rows, 128), 1), types=["int8"])
    assert (result.report.compress.judged_samples, warning_codes(result)) == (judged, ["few_samples"])


def test_a_layer_that_no_sample_reaches_stays_float():
    case = CASES["weights_read_in_branches"]()
    result = compressed(case.model, [feed | {"refine": np.array(False)} for feed in draw(case.feed, 8)], min_cosine=0.9)
    assert {layer.weight: layer.form for layer in result.report.compress.layers} == {
        "extra": "float32",
        "shared": "int4_blocks",
    }
    assert "layers_not_reached" in warning_codes(result)


@pytest.mark.usefixtures("_only_integer_kernels_gain")
def test_a_weight_in_a_loop_is_compressed():
    text = """g (float[n, 128] x) => (float[n, 128] y) <int64 turns = {3}, bool go = {1}> {
        y = Loop(turns, go, x) <body = b (int64 i, bool c, float[n, 128] h) => (bool c2, float[n, 128] h2) {
            c2 = Identity(c) a = MatMul(h, w) h2 = Tanh(a) }> }"""
    model = build(text, w=dense(np.random.default_rng(0), 128, 128))
    result = compressed(model, SAMPLES, goal="speed")
    assert forms(result) == ["uint8_dynamic"]
    assert mean_cosine(model, result.model, draw(FEED, 8, seed=1)) >= 0.99


def test_a_decoder_is_timed_on_its_next_token():
    text = """g (int64[1, n] ids, int64[1, total] mask, float[1, old, 64] past) => (float[1, total, 64] present) {
        new = Gather(table, ids) present = Concat<axis = 1>(past, new) }"""
    model = build(text, table=normal(np.random.default_rng(0), 99, 64))
    fixed = {"mask": np.ones((1, 5), "int64"), "past": np.zeros((1, 0, 64), "float32")}
    result = compressed(model, draw(lambda rng: {"ids": rng.integers(99, size=(1, 5))} | fixed, 4))
    assert result.report.compress.timing.input_shapes == [{"ids": [1, 1], "mask": [1, 6], "past": [1, 5, 64]}]


@pytest.mark.parametrize(("loudness", "expected"), [(1, "float16"), (1e4, "float16_weights")])
def test_a_layer_computes_in_float16_only_well_within_its_range(loudness, expected):
    samples = [{"x": loudness * feed["x"]} for feed in SAMPLES[:4]]
    assert forms(compressed(two_layers(), samples, {"target": "tensorrt"}, types=["float16"])) == [expected] * 2


def test_a_weight_beyond_float16_stays_float32():
    model = build(
        "g (int64[1] i) => (float[1, 64] y) { y = Gather(table, i) }", table=np.arange(6400).reshape(100, 64) * 11
    )
    result = compressed(model, [{"i": np.array([row])} for row in range(4)], types=["float16"], status="unchanged")
    assert "no form" in result.report.compress.reason


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("y = Relu(x)", {}, "no float weights"),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", {}, "already quantized"),
        ("r = RandomNormalLike(x) y = MatMul(r, w)", {}, "random"),
        ("y = MatMul(x, w)", {"min_cosine": 1}, "keeps the budget"),
    ],
)
def test_a_model_comes_back_unharmed_with_the_reason(body, options, reason):
    model = build(f"g (float[n, 128] x) => (float[n, 128] y) {{ {body} }}", w=dense(np.random.default_rng(0), 128, 128))
    result = compressed(model, SAMPLES[:4], status="unchanged", **options)
    assert reason in result.report.compress.reason
    assert [node.op_type for node in result.model.graph.node] == [node.op_type for node in model.graph.node]


def test_a_sample_with_nan_is_named():
    with pytest.raises(InvalidSpecError, match="input 'x' of sample '1' holds NaN"):
        compressed(two_layers(), [SAMPLES[0], {"x": np.full((1, 128), np.nan, "float32")}])


def test_keep_float_follows_nodes_and_weights_through_the_optimizer():
    rng = np.random.default_rng(0)
    text = """g (float[n, 128] x) => (float[n, 128] y) {
        a = MatMul(x, w1) b = Relu(a) t = Transpose(head) c = MatMul(b, t) d = Add(c, bias) e = Relu(d)
        f = MatMul(e, w3) y = Add(f, bias) }"""
    weights = {name: dense(rng, 128, 128) for name in ("w1", "head", "w3")}
    model = build(text, bias=normal(rng, 128), **weights)
    model.graph.node[-2].name = "/last[0]/MatMul"
    result = compressed(model, SAMPLES[:8], types=["int8"], keep_float=["he?d", "/last[0]/*"])
    assert forms(result) == ["int8_weights", "float32", "float32"]
    assert "keep_float" in result.report.compress.layers[1].reason
    with pytest.raises(InvalidSpecError, match="no node or weight matches 'haed'; did you mean 'head'"):
        compressed(model, SAMPLES[:8], keep_float=["haed"])


def test_small_layers_are_counted():
    rng = np.random.default_rng(0)
    text = "g (float[n, 128] x) => (float[n, 4] y) { a = MatMul(x, w1) b = Relu(a) y = MatMul(b, w2) }"
    result = compressed(build(text, w1=dense(rng, 128, 16), w2=dense(rng, 16, 4)), SAMPLES[:8], types=["int8"])
    assert (forms(result), result.report.compress.small_layers) == (["int8_weights"], 1)
    assert "1 small ones stay float" in " ".join(str(result.report).split())


def test_a_reason_names_the_limit_that_binds():
    rng = np.random.default_rng(0)
    text = """g (float[n, 128] x) => (float[n, 128] p, float[n, 128] v) {
        a = MatMul(x, classes) p = Softmax(a) v = MatMul(x, values) }"""
    model = build(text, classes=9 * dense(rng, 128, 128), values=dense(rng, 128, 128))
    model.graph.initializer[1].CopyFrom(from_array(dense(rng, 128, 128) ** 3, "values"))
    layers = compressed(model, SAMPLES, outputs={"v": "values"}).report.compress.layers
    assert "on the KL divergence of 'p'" in layers[0].reason
    assert "on the cosine of 'v'" in layers[1].reason


def test_alternatives_are_returned_and_judged_through_every_interface(tmp_path):
    spec = {"verify": False, "compress": {"goal": "size", "min_cosine": 0.995, "alternatives": 2}}
    result = graphmill.optimize(two_layers(), spec, samples=SAMPLES)
    (safer, bolder), main = result.report.compress.alternatives, result.report.compress
    assert safer.size_ratio > main.size_ratio > bolder.size_ratio and safer.cosine > main.cosine > bolder.cosine
    assert (safer.budget_shown, bolder.budget_kept) == (True, False)
    for other, report in zip(result.alternatives, (safer, bolder), strict=True):
        assert 1 - mean_cosine(two_layers(), other.model, SAMPLES) == pytest.approx(1 - report.cosine, rel=0.3)
        own = other.report.compress
        assert (own.cosine, own.size_ratio, other.alternatives) == (report.cosine, report.size_ratio, [])
        assert bool(other.report.requires.domains) == any(node.domain for node in other.model.graph.node)
        assert report.verdict() in str(other) and report.outputs["y"].text() in str(result)
    onnx.save(two_layers(), source := tmp_path / "in.onnx")
    np.savez(samples := tmp_path / "in.npz", x=np.concatenate([feed["x"] for feed in SAMPLES[:8]]))
    files, spec = JobFiles(source, samples=samples), parse_spec(spec | {"external_data": True})
    names = run_to_file(files, spec, tmp_path / "small.onnx").artifacts
    assert {"small.onnx", "small.alternative1.onnx", "small.alternative2.onnx.data"} <= set(names)
    onnx.load(tmp_path / "small.alternative2.onnx")
    assert "model.alternative1.onnx" in run_job(files, spec, tmp_path / "out").artifacts


def test_a_layer_that_the_target_needs_as_a_constant_stays_float_alone():
    rng = np.random.default_rng(0)
    text = "g (float[4, 128] x) => (float[4, 128] y) { a = MatMul(x, w1) b = Relu(a) y = Gemm(b, w2, c) }"
    model = build(text, w1=dense(rng, 128, 128), w2=dense(rng, 128, 128), c=normal(rng, 128))
    target = {"ops": ["MatMul", "Relu", "Gemm", "Cast", "Mul"], "limits": {"Gemm": {"constant_inputs": [1]}}}
    result = compressed(model, SAMPLES[:8], {"target": target}, types=["int8"])
    assert (forms(result), result.report.target.fits) == (["int8_weights", "float32"], True)


def test_a_form_that_the_runtime_cannot_run_costs_only_that_layer(monkeypatch):
    def open_probe(probe, form, runtime):
        return None if form and form.rounds_inputs and probe.feed["x"].shape[-1] == 64 else opened(probe, form, runtime)

    opened, rng = Probe.open, np.random.default_rng(0)
    monkeypatch.setattr(Probe, "open", open_probe)
    pretend_layer_times(monkeypatch, lambda form: 0.5 if type(form) is Dynamic else 1)
    text = "g (float[n, 128] x) => (float[n, 128] y) { a = MatMul(x, w1) b = Relu(a) y = MatMul(b, w2) }"
    model = build(text, w1=dense(rng, 128, 64), w2=dense(rng, 64, 128))
    assert forms(compressed(model, SAMPLES[:8], goal="speed")) == ["uint8_dynamic", "int8_weights"]


@pytest.mark.usefixtures("_only_integer_kernels_gain")
def test_a_form_that_saves_no_time_brings_no_vendor_op():
    text = "g (int64[n] i) => (float[n, 128] y) { rows = Gather(table, i) y = MatMul(rows, w) }"
    rng = np.random.default_rng(0)
    model = build(text, table=normal(rng, 4000, 128), w=dense(rng, 128, 128))
    result = compressed(model, draw(lambda rng: {"i": rng.integers(4000, size=8)}, 16), goal="speed", min_cosine=0.9)
    assert result.report.requires.domains == []


def test_without_samples_only_weights_of_8_or_16_bits_are_used():
    assert forms(compressed(two_layers(), [], min_cosine=0.5)) == ["int8_weights"] * 2


def test_the_goal_size_times_nothing_before_the_result_is_chosen(monkeypatch):
    events, build_plan, time = [], Search.build, Runner.time
    monkeypatch.setattr(Search, "build", lambda *args: events.append("build") or build_plan(*args))
    monkeypatch.setattr(Runner, "time", lambda *args: events.append("time") or time(*args))
    compressed(two_layers(), SAMPLES[:8])
    assert "time" not in events[: len(events) - events[::-1].index("build")]


@pytest.mark.usefixtures("_only_integer_kernels_gain")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("goal", "form"), [("size", "int8_weights"), ("speed", "uint8_dynamic")])
def test_a_source_in_half_precision_is_compressed_and_keeps_its_interface(dtype, goal, form):
    half, rng = f"{dtype}[n, 128]", np.random.default_rng(0)
    model = build(f"g ({half} x) => ({half} y) {{ a = MatMul(x, w1) b = Relu(a) y = MatMul(b, w2) }}")
    model.graph.initializer.extend(from_array(dense(rng, 128, 128).astype(dtype), name) for name in ("w1", "w2"))
    result = compressed(model, SAMPLES, goal=goal, types=["int8"])
    assert (forms(result), result.report.compress.budget_shown) == ([form] * 2, True)
    assert result.model.graph.output[0].type == model.graph.output[0].type
    assert result.report.compress.size_ratio < 0.6


@pytest.mark.usefixtures("_only_integer_kernels_gain")
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("goal", "form"), [("size", "int8_weights"), ("speed", "uint8_dynamic")])
def test_weights_that_are_cast_from_half_precision_are_compressed(dtype, goal, form):
    model = build("g (float[n, 256] x) => (float[n, 256] y) { w = Cast<to = 1>(half) y = MatMul(x, w) }")
    model.graph.initializer.append(from_array(dense(np.random.default_rng(0), 256, 256).astype(dtype), "half"))
    result = compressed(model, draw(noise(4, 256), 64), goal=goal, types=["int8"])
    assert forms(result) == [form]
    assert result.report.compress.size_ratio < 0.6


@pytest.mark.parametrize("kernel", [(64,), (7, 7)])
def test_a_conv_on_one_channel_is_compressed(kernel):
    dims, rng = ", ".join(str(size + 9) for size in kernel), np.random.default_rng(0)
    text = f"g (float[1, 1, {dims}] x) => (float[1, 64{', 10' * len(kernel)}] y) {{ y = Conv(x, w) }}"
    model = build(text, w=rng.standard_normal((64, 1, *kernel), "float32"))
    samples = draw(noise(1, 1, *(size + 9 for size in kernel)), 32)
    assert compressed(model, samples, types=["int8"]).report.compress.size_ratio < 0.5


def test_a_model_in_bfloat16_with_a_constant_exponent_is_compressed():
    model = build("g (bfloat16[n, 128] x) => (bfloat16[n, 128] y) { a = MatMul(x, w) y = Pow(a, three) }")
    arrays = {"w": dense(np.random.default_rng(0), 128, 128), "three": np.array(3)}
    model.graph.initializer.extend(from_array(array.astype("bfloat16"), name) for name, array in arrays.items())
    assert forms(compressed(model, SAMPLES, types=["int8"])) == ["int8_weights"]


def test_weights_that_are_also_inputs_are_frozen_but_a_threshold_is_not():
    text = """g (float[n, 128] x, float[128, 128] w, float limit) => (float[n, 128] y) {
        a = MatMul(x, w) y = Min(a, limit) }"""
    model = build(text, w=dense(np.random.default_rng(0), 128, 128), limit=np.float32(2))
    result = compressed(model, SAMPLES[:8], types=["int8"])
    assert [value.name for value in result.model.graph.input] == ["x", "limit"]
    assert result.report.compress.frozen_inputs == ["w"]


@pytest.mark.parametrize(("count", "at_first", "is_shown"), [(24, 150, False), (400, 150, True), (400, 12, True)])
def test_a_much_better_model_is_returned_unshown_until_there_are_enough_samples(count, at_first, is_shown, monkeypatch):
    monkeypatch.setattr("graphmill.engine.compress.evaluation._JUDGED_SAMPLES", (at_first, at_first))
    rng = np.random.default_rng(0)
    text = "g (float[1, 2048] x) => (float[1, 4] y) { logits = MatMul(x, w) y = Softmax(logits) }"
    model, feed = build(text, w=3 * dense(rng, 2048, 4)), noise(1, 2048)
    report = compressed(model, draw(feed, count), types=["int6", "float16"], max_kl=0.0015).report.compress
    assert ([layer.form for layer in report.layers], report.budget_kept) == (["int6_blocks"], True)
    assert (report.budget_shown, (report.samples_needed or 0) > count) == (is_shown, not is_shown)


@pytest.mark.parametrize("goal", ["size", "speed"])
def test_nothing_is_compressed_if_keep_float_names_every_layer(goal):
    result = compressed(two_layers(), SAMPLES[:8], status="unchanged", goal=goal, keep_float=["w?"])
    assert result.report.compress.reason == "`keep_float` names all of its layers"


def test_the_rows_of_a_batch_are_samples_for_a_model_in_bfloat16():
    model = build("g (bfloat16[n, 128] x) => (bfloat16[n, 128] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(from_array(dense(np.random.default_rng(0), 128, 128).astype("bfloat16"), "w"))
    report = compressed(model, draw(noise(32, 128), 1), types=["int8"]).report.compress
    assert (report.judged_samples, report.budget_shown) == (12, True)


def test_as_many_samples_as_one_sample_asks_for_show_the_budget():
    feed = noise(1, 128)
    needed = compressed(two_layers(), draw(feed, 1), types=["int8"]).report.compress.samples_needed
    assert compressed(two_layers(), draw(feed, needed), types=["int8"]).report.compress.budget_shown


def test_the_summary_of_float16_and_compression_has_only_the_returned_models_accuracy():
    report = compressed(two_layers(), SAMPLES[:8], {"target": {"precision": "float16"}}, types=["int8"]).report
    lines = [line for line in str(report).splitlines() if line.startswith("Accuracy")]
    assert report.target.float16.outputs and len(lines) == 1 and report.compress.outputs["y"].text() in lines[0]


def test_restoring_weights_adds_no_flops():
    report = compressed(two_layers(), SAMPLES[:8], types=["int6"]).report.optimize
    assert report.after.flops == report.before.flops > 0
