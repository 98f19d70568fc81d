"""Layers are measured block by block."""

import numpy as np
import onnx
import pytest

from graphmill.engine.compress import measuring, sensitivity
from graphmill.engine.compress.block_session import BlockSession, Ports
from graphmill.engine.compress.layers import find_layers
from graphmill.engine.compress.observer import Observer
from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.job_runtime import JobRuntime
from graphmill.engine.runtime.runner import REFERENCE
from tests.support.compress_traps import build, dense, noise
from tests.support.compressing import compressed, deployed, draw
from tests.support.decoders import Decoder

BETWEEN = {
    "nothing": "@out = Add(@x, @b)",
    "a_branch": """@out = If(always) <then_branch = t () => (float[] @t) { @t = Add(@x, @b) },
        else_branch = e () => (float[] @e) { @e = MatMul(@x, @v) }>""",
    "a_sequence": "@s = SequenceConstruct(@x, @b) @c = MatMul(@b, @v) @d = SequenceAt(@s, first) @out = Add(@c, @d)",
    "a_long_skip": "@c = Add(@x, @b) @out = Add(@c, l0_a)",
    "a_tied_weight": "@t = Transpose(l0_w) @c = MatMul(@b, @t) @out = Add(@x, @c)",
}


def deep_model(depth, between=BETWEEN["nothing"], loud=(), also="l1_a"):
    rng, weights, lines, x = np.random.default_rng(0), {}, [], "x"
    for own in (f"l{number}_" for number in range(depth)):
        lines.append(
            f"@a = MatMul(@x, @w) @r = Tanh(@a) @b = MatMul(@r, @v) {between}".replace("@x", x).replace("@", own)
        )
        weights |= {f"{own}w": dense(rng, 32, 32), f"{own}v": dense(rng, 32, 32) * (1 if own in loud else 0.1)}
        x = f"{own}out"
    signature = (
        f"g (float[n, 32] x) => (float[n, 32] y, float[n, 32] {also}) <bool always = {{1}}, int64 first = {{0}}>"
    )
    return build(f"{signature} {{ {' '.join(lines)} y = Identity({x}) }}", **weights)


@pytest.mark.parametrize("between", BETWEEN)
def test_the_blocks_compute_what_the_model_does(tmp_path, between):
    onnx.save(proto := deep_model(5, BETWEEN[between]), tmp_path / "in.onnx")
    model, feed = load_model(JobFiles(tmp_path / "in.onnx")), draw(noise(3, 32), 1)[0]
    weights = [layer.weight for layer in find_layers(model)]
    observer = Observer(model, weights, model.graph.outputs, (), JobRuntime(REFERENCE, 60, 1000, tmp_path))
    assert observer.block_count >= 4 and any(observer.exits.values())
    for got, wanted in zip(observer.observe(feed).values(), deployed(proto).run(None, feed), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)


def sensitivities(monkeypatch, model, samples):
    found, measure = {}, sensitivity.measure_sensitivities

    def recorded(*arguments):
        loads = measure(*arguments)
        found.update((value.name, sum(load.values())) for value, load in loads.items())
        return loads

    monkeypatch.setattr(measuring, "measure_sensitivities", recorded)
    compressed(model, samples, types=["int8"])
    return found


@pytest.mark.parametrize(("most_groups", "second_output"), [(32, "l1_a"), (3, "l7_b")])
def test_shared_runs_give_about_the_sensitivities_of_a_run_for_each_layer(monkeypatch, most_groups, second_output):
    model, samples = deep_model(8, loud=("l2_", "l5_"), also=second_output), draw(noise(64, 32), 16)
    monkeypatch.setattr(sensitivity, "_MOST_GROUPS", most_groups)
    shared = sensitivities(monkeypatch, model, samples)
    monkeypatch.setattr(sensitivity, "_FEW_EXPERIMENTS", 99)
    alone = sensitivities(monkeypatch, model, samples)
    assert max(alone.values()) > 30 * min(alone.values())
    ratios = [shared[name] / alone[name] for name in alone]
    assert 0.4 < min(ratios) < max(ratios) < 2.5


def test_experiments_that_fail_together_are_measured_alone(monkeypatch):
    def disturb(*arguments, is_alone):
        pending.append(is_alone)
        return real_disturb(*arguments, is_alone=is_alone)

    def measure(*arguments):
        found, is_alone = real_measure(*arguments), all(pending)
        pending.clear()
        if not is_alone:  # as when one of them changes how many frames a speech model makes
            raise RunError("Attempting to broadcast an axis by a dimension other than 1")
        return found

    real_disturb, real_measure, pending = Observer.disturb, Observer.measure, []
    monkeypatch.setattr(Observer, "disturb", disturb)
    monkeypatch.setattr(Observer, "measure", measure)
    found = sensitivities(monkeypatch, deep_model(8, loud=("l2_",), also="l7_b"), draw(noise(64, 32), 16))
    assert len(found) == 16
    assert found["l2_w"] > 10 * found["l6_w"]


def test_the_work_on_blocks_grows_linearly_with_the_depth(monkeypatch, tmp_path):
    def blocks_run(layers):
        runs = []
        monkeypatch.setattr(Observer, "disturb", lambda *args, **kw: runs.append(1) or disturb(*args, **kw))
        monkeypatch.setattr(Observer, "measure", lambda *args: runs.append(args[0].block_count / 2) or measure(*args))
        compressed(deep_model(layers), draw(noise(4, 32), 8), types=["int8"])
        return sum(runs)

    disturb, measure = Observer.disturb, Observer.measure
    monkeypatch.setattr(sensitivity, "_MOST_GROUPS", 4)
    monkeypatch.setattr(sensitivity, "_MOST_REPEATS", 1)
    assert blocks_run(40) < 5.5 * blocks_run(8)


def test_a_disturbance_runs_no_earlier_block():
    class Doubling:
        def __init__(self, number):
            self.number = number

        def run(self, feed, outputs):
            ran.append(self.number)
            return {outputs[0]: feed[f"x{self.number}"] * feed.get(f"w{self.number}", 2)}

    ran, ports = [], [Ports(frozenset({f"x{at}", f"w{at}"}), [f"x{at + 1}"]) for at in range(4)]
    session = BlockSession([Doubling(number) for number in range(4)], ports)
    assert session.hold({"x0": np.ones(3)}, ["x4"], ["x4"])["x4"].tolist() == [16] * 3
    assert session.disturb("w2", 2.2, ["x3"]) == pytest.approx(0.01)
    session.measure([])
    assert ran == [0, 1, 2, 3, 2, 2]


def test_a_decoder_is_cut_at_its_residual_stream(tmp_path):
    model = load_model(JobFiles(Decoder(3).save(tmp_path / "in.onnx")))
    layers = {layer.weight.name: layer.weight for layer in find_layers(model) if layer.products}
    exits = Observer(model, layers.values(), (), (), JobRuntime(REFERENCE, 60, 1000, tmp_path)).exits
    found = [
        {value.name for value in exits[layers[name]]} for name in ("l0_q_weight", "l0_k_weight", "l0_gate", "head")
    ]
    assert found == [{"l0_half"}, {"l0_half", "present.0.key"}, {"l0_out"}, set()]
