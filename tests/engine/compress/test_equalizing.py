import numpy as np
import onnx
import pytest

from graphmill.engine.compress.equalizing import equalized
from graphmill.engine.formats import load_model
from graphmill.engine.formats.onnx.files import to_bytes
from graphmill.engine.job import JobFiles
from tests.support.compress_traps import build, normal
from tests.support.compressing import compressed, deployed, draw

LOUDNESS = np.geomspace(1, 300, 16, dtype="float32")


def uneven(body):
    """The channels that w1 makes differ widely, and w2 evens them out again."""
    rng = np.random.default_rng(0)
    weights = {name: normal(rng, 16, 16, 1, 1, fan_in=16) for name in ("w1", "w2", "w3")}
    weights |= {"w1": weights["w1"] * LOUDNESS[:, None, None, None], "w2": weights["w2"] / LOUDNESS[:, None, None]}
    weights |= {"b1": LOUDNESS / 2, "depthwise": normal(rng, 16, 1, 1, 1)}
    return build(f"g (float[1, 16, 4, 4] x) => (float[1, 16, 4, 4] y) {{ a = Conv(x, w1, b1) {body} }}", **weights)


def feed(rng):
    return {"x": normal(rng, 1, 16, 4, 4)}


@pytest.mark.parametrize(
    ("body", "is_equalized"),
    [
        ("b = Relu(a) y = Conv(b, w2)", True),
        ("b = Conv<group = 16>(a, depthwise) c = Add(a, b) y = Conv(c, w2)", True),
        ("p = GlobalAveragePool(a) q = Conv(p, w3) g = Sigmoid(q) b = Mul(g, a) y = Conv(b, w2)", True),
        ("b = Tanh(a) y = Conv(b, w2)", False),
        ("g = Sigmoid(a) b = Mul(a, g) y = Conv(b, w2)", False),
        ("b = Add(a, x) y = Conv(b, w2)", False),
        ("b = Mul(a, a) y = Conv(b, w2)", False),
        ("b = Conv(a, w2) y = Conv(b, w1)", False),
        ("y = Relu(a)", False),
    ],
)
def test_channels_are_rescaled_only_where_the_outputs_stay_the_same(tmp_path, body, is_equalized):
    def observe(model, values):
        return [dict.fromkeys(values, LOUDNESS.reshape(1, -1, 1, 1))]

    onnx.save(original := uneven(body), tmp_path / "in.onnx")
    result = onnx.load_from_string(to_bytes(equalized(load_model(JobFiles(tmp_path / "in.onnx")), (), observe)))
    x = feed(np.random.default_rng(1))
    wanted, got = (deployed(model).run(None, x)[0] for model in (original, result))
    np.testing.assert_allclose(got, wanted, atol=1e-5 * abs(wanted).max())
    before, after = (next(t.raw_data for t in one.graph.initializer if t.name == "w1") for one in (original, result))
    assert (before != after) == is_equalized


def test_uneven_channels_run_in_int8_within_the_budget(monkeypatch):
    def time_forms(_testbed, _model, wanted, **_):
        return {(probe, form): 0.3 if form and form.is_calibrated else 1 for probe, form in wanted}, 0

    monkeypatch.setattr("graphmill.engine.compress.measuring.time_forms", time_forms)
    monkeypatch.setattr("graphmill.engine.stages.compress.Compression._require_gain", lambda *args: None)
    result = compressed(uneven("b = Relu(a) y = Conv(b, w2)"), draw(feed, 24), goal="speed")
    assert [(layer.weight, layer.form) for layer in result.report.compress.layers] == [
        ("w1", "int8_static"),
        ("w2", "int8_static"),
    ]
