import numpy as np
import onnx
import pytest

import graphmill
from graphmill.engine.cost.testbed import Testbed as Bench
from tests.support import folders
from tests.support.decoders import Decoder
from tests.support.folders import Translator, mean_kl, prompts, write_folder, write_prompts

STEPS = 8
SMALL = {"verify": False, "compress": {"goal": "size", "max_new_tokens": STEPS}}


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("translator"), folders.translator())


@pytest.fixture(scope="module")
def compressed(translator, tmp_path_factory):
    out = tmp_path_factory.mktemp("compressed")
    samples = write_prompts(tmp_path_factory.mktemp("samples") / "prompts.npz", 120)
    return out, graphmill.run(translator, SMALL, out, samples=samples)


def test_verification_takes_real_steps_through_both_branches(translator, tmp_path):
    spec = {"verify": {"generate": False}}
    report = graphmill.run(translator, spec, tmp_path / "out", samples=write_prompts(tmp_path / "prompts.npz", 3))
    merged = report.models["decoder_model_merged.onnx"]
    assert (report.verification.status, merged.warnings, merged.verification.untaken_branches) == ("passed", [], [])
    runs = merged.verification.runs
    cached = {shapes["past_key_values.0.decoder.key"][2] for shapes in runs}
    assert {0, 1} < cached
    assert max(cached) > 8


def test_without_samples_the_steps_follow_generated_prompts(tmp_path):
    folder = write_folder(tmp_path / "in", {"model.onnx": folders.decoder()})
    report = graphmill.run(folder, {"verify": {"generate": False}}, tmp_path / "out")
    assert max(run["past_key_values.0.decoder.key"][2] for run in report.models["model.onnx"].verification.runs) > 8


@pytest.mark.parametrize("merged", [False, True])
def test_the_budget_holds_for_the_whole_pipeline_on_new_prompts(translator, compressed, merged):
    (out, report), divergences = compressed, []
    original, result = Translator(translator, merged=merged), Translator(out, merged=merged)
    for prompt in prompts(40, seed=1):
        expected = original.logits(prompt, STEPS)
        divergences.append(mean_kl(expected, result.logits(prompt, STEPS, expected.argmax(-1))))
    assert (report.compress.status, report.compress.budget_shown) == ("compressed", True)
    assert report.compress.size_ratio < 0.7
    assert 0 < np.mean(divergences) < 0.01
    assert np.mean(divergences) == pytest.approx(report.compress.generation.kl.mean, rel=0.5)


def test_the_encoder_is_compressed_too_and_all_decoders_get_the_same_weights(translator, compressed):
    out, report = compressed
    assert {layer.weight.split("/")[0] for layer in report.compress.layers if layer.form != "float32"} == {
        "encoder",
        "decoder",
    }
    for name in folders.translator():
        assert (out / name).stat().st_size < 0.75 * (translator / name).stat().st_size
    prompt, forced = prompts(1, seed=2)[0], [5] * STEPS
    halves, merged = (Translator(out, merged=merged).logits(prompt, STEPS, forced) for merged in (False, True))
    np.testing.assert_allclose(halves, merged, atol=1e-4)


def test_a_weight_into_which_only_some_files_fold_a_scale_gets_the_same_form_in_all(tmp_path):
    models, factor = folders.translator(), np.float32(0.3)
    for name in ("decoder_model.onnx", "decoder_with_past_model.onnx"):
        graph = models[name].graph
        query = next(weight for weight in graph.initializer if weight.name == "query")
        query.CopyFrom(onnx.numpy_helper.from_array(factor * onnx.numpy_helper.to_array(query), "query"))
        graph.initializer.append(onnx.numpy_helper.from_array(factor, "factor"))
        place, scores = next(pair for pair in enumerate(graph.node) if pair[1].output == ["t_scores"])
        scores.output[0] = "scaled"
        graph.node.insert(place + 1, onnx.helper.make_node("Div", ["scaled", "factor"], ["t_scores"]))
    folder, out = write_folder(tmp_path / "in", models), tmp_path / "out"
    report = graphmill.run(folder, SMALL | {"optimize": False}, out, samples=write_prompts(tmp_path / "in.npz", 120))
    assert next(layer.form for layer in report.compress.layers if layer.weight == "decoder/query") != "float32"
    assert "layers_not_reached" not in [warning.code for warning in report.warnings]
    prompt, forced = prompts(1, seed=2)[0], [5] * STEPS
    halves, merged = (Translator(out, merged=merged).logits(prompt, STEPS, forced) for merged in (False, True))
    np.testing.assert_allclose(halves, merged, atol=0.02)


def test_the_report_has_texts_side_by_side_and_the_times_of_prompts(compressed):
    out, report = compressed
    generation, result = report.compress.generation, Translator(out, merged=True)
    assert generation.same_texts <= generation.same_tokens.mean
    assert len(generation.examples) == 4
    for pair in generation.examples:
        numbers = [
            [folders.WORDS.index(w) if w[0] in "w<" else int(w) for w in t.split()] for t in (pair.prompt, pair.result)
        ]
        assert result.logits(np.array(numbers[:1]), len(numbers[1])).argmax(-1).tolist() == numbers[1]
    typical, long = (timing.input_shapes[0]["input_ids"][1] for timing in report.compress.prompt_timings)
    assert (typical < 8, long) == (True, 128)
    assert report.compress.timing.input_shapes[0]["input_ids"] == [1, 1]
    assert "of the texts are the same" in str(report)


def test_a_decoder_alone_is_judged_on_its_prompt_and_on_late_steps(tmp_path):
    folder = write_folder(tmp_path / "in", {"model.onnx": folders.decoder()})
    spec = {"verify": False, "compress": {"goal": "size", "max_new_tokens": STEPS, "keep_float": ["head"]}}
    report = graphmill.run(folder, spec, tmp_path / "out", samples=write_prompts(tmp_path / "prompts.npz", 60)).compress
    assert report.status == "compressed"
    assert [(name, one.kl.limit) for name, one in report.outputs.items()] == [
        (name, 0.01) for name in ("logits", "late_logits", "prompt_logits")
    ]
    assert [layer.form for layer in report.layers if layer.weight == "decoder/head"] == ["float32"]


def test_a_cache_that_disagrees_with_one_pass_stops_the_compression(tmp_path):
    models = folders.translator()
    del models["decoder_model_merged.onnx"]
    (head,) = (one for one in models["decoder_with_past_model.onnx"].graph.initializer if one.name == "head")
    head.CopyFrom(onnx.numpy_helper.from_array(-onnx.numpy_helper.to_array(head), "head"))
    folder, samples = write_folder(tmp_path / "in", models), write_prompts(tmp_path / "prompts.npz", 8)
    report = graphmill.run(folder, SMALL, tmp_path / "out", samples=samples)
    assert (report.compress.status, "disagree with one pass" in report.compress.reason) == ("unchanged", True)


@pytest.mark.parametrize("as_folder", [True, False])
def test_no_result_makes_the_prompt_slower(tmp_path, monkeypatch, as_folder):
    def time(self, before, after, feeds, **options):
        is_step = all(np.size(array) == 1 for name, array in feeds[0].items() if name.endswith("input_ids"))
        return real(self, before, after, feeds, **options).model_copy(
            update={"change": "faster" if is_step else "slower"}
        )

    real = Bench.time
    monkeypatch.setattr(Bench, "time", time)
    folder, empty = write_folder(tmp_path / "in", {"model.onnx": folders.decoder()}), np.zeros((1, 1, 0, 64), "f4")
    arrays = {f"{at}/input_ids": tokens for at, tokens in enumerate(prompts(16))}
    arrays |= {f"{at}/past_key_values.0.decoder.{kind}": empty for at in range(16) for kind in ("key", "value")}
    np.savez(samples := tmp_path / "prompts.npz", **arrays)
    spec = {"verify": False, "compress": {"max_new_tokens": 4, "types": ["float16"]}}
    report = graphmill.run(folder if as_folder else folder / "model.onnx", spec, tmp_path / "out", samples=samples)
    assert report.compress.reason == "each candidate within the budget makes the prompt slower"


def test_the_stages_after_compression_describe_the_compressed_file(tmp_path):
    folder = write_folder(tmp_path / "in", {"model.onnx": folders.decoder()})
    report = graphmill.run(folder, SMALL | {"memory": True}, tmp_path / "out")
    plan, result = report.models["model.onnx"].memory, onnx.load(tmp_path / "out/model.onnx")
    assert report.compress.status == "compressed"
    restored = {node.output[0] for node in result.graph.node if node.op_type in ("DequantizeLinear", "Cast")}
    assert restored
    assert restored <= {one.tensor for one in (*plan.buffers, *plan.from_weights, *plan.unknown_size)}
    assert {"load", "compress", "memory"} <= report.seconds.keys()


def test_a_generator_gets_the_fused_ops_of_the_goal_speed(tmp_path):
    decoder = Decoder(2)
    folder = write_folder(tmp_path / "in", {"model.onnx": onnx.load(decoder.save(tmp_path / "decoder.onnx"))})
    samples = write_prompts(tmp_path / "prompts.npz", 8)
    graphmill.run(folder, {"compress": {"max_new_tokens": 2}}, tmp_path / "out", samples=samples)
    ops = [node.op_type for node in onnx.load(tmp_path / "out/model.onnx").graph.node]
    assert (ops.count("Attention"), ops.count("RMSNormalization")) == (2, 5)
