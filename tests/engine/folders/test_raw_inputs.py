import json
import sys
import wave
import zipfile

import numpy as np
import onnx
import pytest

import graphmill
from graphmill.engine.folders.members import Member
from graphmill.engine.formats.folders import sample_files
from graphmill.engine.workload.raw import find_raw_inputs
from tests.support import folders
from tests.support.folders import prompts, sentence, write_folder

pytest.importorskip("transformers")
pytestmark = pytest.mark.xdist_group("transformers")
ONLY_SAMPLES = {"verify": {"generate": False}}


@pytest.fixture
def classifier(tmp_path):
    return write_folder(tmp_path / "in", {"onnx/model.onnx": folders.classifier()}, id2label={"0": "BAD", "1": "GOOD"})


@pytest.fixture
def fed(monkeypatch):
    """Collects the samples that the models of a folder are given."""
    seen, use = [], Member.use
    monkeypatch.setattr(Member, "use", lambda self, samples: (seen.extend(samples), use(self, samples)))
    return seen


def folder_for(tmp_path, name, shape, processor):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 17]> g (float{shape} {name}) => (float{shape} y) {{ y = Neg({name}) }}'
    )
    folder = write_folder(tmp_path / "in", {"model.onnx": model})
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder


def test_texts_are_tokenized_and_cut_to_the_models_positions(classifier, tmp_path, fed):
    (samples := tmp_path / "texts.txt").write_text("w0 w1 strange\n\n" + "w2 " * 500)
    report = graphmill.run(classifier, ONLY_SAMPLES, tmp_path / "out", samples=samples)
    assert [sample.feed["input_ids"].tolist() for sample in fed] == [[[3, 4, 2]], [[5] * folders.POSITIONS]]
    assert report.models["onnx/model.onnx"].verification.samples == 2


def test_labels_by_name_or_number_reach_the_metric(classifier, tmp_path, fed):
    labels = ["good", "0", "Bad", "1.0"] * 6
    rows = (f"{sentence(tokens)},{label}" for tokens, label in zip(prompts(24), labels, strict=True))
    (samples := tmp_path / "texts.csv").write_text("\n".join(["text,label", *rows]))
    spec = {"verify": False, "compress": {"goal": "size", "metric": "accuracy", "max_drop": 0.5}}
    assert graphmill.run(classifier, spec, tmp_path / "out", samples=samples).compress.metric.name == "accuracy"
    assert [sample.label.item() for sample in fed] == [1, 0, 0, 1] * 6
    for label in ("fair", "2", "-1", "0.5", "nan"):
        samples.write_text(f"text,label\nw1,{label}\n")
        with pytest.raises(graphmill.GraphmillError, match=rf"label '{label}' of line 2 of texts\.csv is none of the"):
            graphmill.run(classifier, spec, tmp_path / "out", samples=samples)


def test_images_are_prepared_by_the_folders_processor(tmp_path, fed):
    from PIL import Image

    options = {"size": {"height": 4, "width": 4}, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    folder = folder_for(
        tmp_path, "pixel_values", "[n, 3, 4, 4]", {"image_processor_type": "ViTImageProcessor", **options}
    )
    (photos := tmp_path / "photos/cats").mkdir(parents=True)
    Image.new("RGBA", (9, 7), (255, 0, 0, 255)).save(photos / "a.PNG")
    Image.new("L", (5, 5), 255).save(photos / "b.bmp")
    (photos / "notes.txt").write_text("not a sample")
    graphmill.run(folder, ONLY_SAMPLES, tmp_path / "out", samples=photos.parent)
    assert [sample.feed["pixel_values"].mean(axis=(0, 2, 3)).tolist() for sample in fed] == [[1, -1, -1], [1, 1, 1]]
    (photos / "c.jpg").write_text("no image")
    with pytest.raises(graphmill.GraphmillError, match=r"cats/c\.jpg cannot be read"):
        graphmill.run(folder, ONLY_SAMPLES, tmp_path / "out", samples=photos.parent)


def test_images_are_upright_and_keep_their_brightness(tmp_path, fed):
    from PIL import Image

    options = {"image_processor_type": "ViTImageProcessor", "do_resize": False, "do_normalize": False}
    folder, pixels = folder_for(tmp_path, "pixel_values", "[n, 3, 2, 4]", options), np.arange(8).reshape(2, 4) * 30
    (photos := tmp_path / "photos").mkdir()
    (turned := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(pixels).astype("uint8")).save(photos / "a.png", exif=turned)
    Image.fromarray((pixels * 257).astype("uint16")).save(photos / "b.tif")
    (photos / "._a.png").write_text("macOS leaves these")
    np.savez(photos / "embeddings.npz", x=pixels)
    graphmill.run(folder, ONLY_SAMPLES, tmp_path / "out", samples=photos)
    assert [np.rint(sample.feed["pixel_values"][0, 0] * 255).tolist() for sample in fed] == [pixels.tolist()] * 2
    Image.fromarray(pixels.astype("float32")).save(photos / "c.tif")
    with pytest.raises(graphmill.GraphmillError, match=r"c\.tif cannot be read: its pixels have 32 bits"):
        graphmill.run(folder, ONLY_SAMPLES, tmp_path / "out", samples=photos)


def test_a_zip_file_from_windows_keeps_its_labels_and_a_cover_is_no_sample(tmp_path):
    with zipfile.ZipFile(samples := tmp_path / "a.zip", "w") as archive:
        for name in ("yes\\a.WAV", "no\\b.mp3", "no\\._b.mp3", "cover.jpg", "labels.npy"):
            archive.writestr(name, "")
    assert [one.label for one in find_raw_inputs(sample_files(samples, tmp_path, 1))] == ["no", "yes"]
    with pytest.raises(graphmill.GraphmillError, match=r"the format of a\.HEIC is not read"):
        find_raw_inputs({"a.HEIC": samples, "notes.txt": samples})


def test_recordings_in_a_zip_file_become_mono_at_the_processors_rate(tmp_path, fed):
    processor = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 16000, "do_normalize": False}
    folder = folder_for(tmp_path, "input_values", "[n, t]", processor)
    with zipfile.ZipFile(samples := tmp_path / "a.zip", "w") as archive, wave.open(str(tmp_path / "a.wav"), "w") as wav:
        wav.setparams((2, 2, 8000, 0, "NONE", ""))
        wav.writeframes(np.tile(np.array([2**14, 0], "<i2"), 800).tobytes())
        wav.close()
        archive.write(tmp_path / "a.wav", "clips/a.wav")
    graphmill.run(folder, ONLY_SAMPLES, tmp_path / "out", samples=samples)
    (audio,) = (sample.feed["input_values"] for sample in fed)
    assert (audio.shape, np.median(audio)) == ((1, 1600), pytest.approx(0.25, abs=1e-3))


@pytest.mark.parametrize("name", ["tokenizer_config.json", "special_tokens_map.json"])
def test_a_folder_neither_runs_its_code_nor_names_files_outside(classifier, tmp_path, fed, name):
    ran, other = tmp_path / "ran", json.loads((classifier / "tokenizer.json").read_text())
    other["model"]["vocab"] |= {"w0": 9, "w6": 3}
    (tmp_path / "other.json").write_text(json.dumps(other))
    (classifier / "own.py").write_text(f"open({str(ran)!r}, 'w')")
    config = {"auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}, "tokenizer_file": str(tmp_path / "other.json")}
    (classifier / name).write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"} | config))
    (samples := tmp_path / "texts.txt").write_text("w0")
    graphmill.run(classifier, ONLY_SAMPLES, tmp_path / "out", samples=samples)
    assert (ran.exists(), fed[0].feed["input_ids"].tolist()) == (False, [[3]])
    assert (tmp_path / "out/own.py").exists()


def test_errors_say_what_is_missing(classifier, tmp_path, monkeypatch):
    def error(model):
        with pytest.raises(graphmill.GraphmillError) as caught:
            graphmill.run(model, {}, tmp_path / "out", samples=samples)
        return str(caught.value)

    (samples := tmp_path / "texts.txt").write_text("w0")
    assert "give the model's whole folder" in error(classifier / "onnx/model.onnx")
    assert "but model.onnx takes ['x'] too" in error(folder_for(tmp_path / "b", "x", "[1]", {}))
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert 'pip install "graphmill[hub]"' in error(classifier)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (classifier / name).unlink()
    assert "the folder has no tokenizer" in error(classifier)
