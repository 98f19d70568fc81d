"""A temporary copy computes the same as its model, and copies no weights that it can link to."""

import numpy as np
import onnx
import pytest

from graphmill.engine.formats import load_model
from graphmill.engine.job import JobFiles
from graphmill.engine.runtime.linked_file import AlignedCopies, save_linked
from graphmill.engine.runtime.runner import Runner
from tests.support.verifying import with_weights

TEXT = "g (float[1,256] x) => (float[1,8] y) { h = MatMul(x, large)  y = MatMul(h, small) }"
FEED = {"x": np.ones((1, 256), "float32")}


def copied(tmp_path, external):
    path, folder = tmp_path / "m.onnx", tmp_path / "copy"
    folder.mkdir()
    onnx.save(with_weights(TEXT, large=(256, 256), small=(256, 8)), path, save_as_external_data=external, location="w")
    expected = Runner(path).run(FEED)["y"]
    assert np.array_equal(Runner(save_linked(load_model(JobFiles(path)), folder)).run(FEED)["y"], expected)
    return list(folder.iterdir())


@pytest.mark.parametrize("external", [False, True])
def test_the_copy_gives_the_same_outputs_without_hard_links(tmp_path, monkeypatch, external):
    def refuse(*_):
        raise OSError("another device")

    monkeypatch.setattr(type(tmp_path), "hardlink_to", refuse)
    assert sum(file.stat().st_size for file in copied(tmp_path, external)) > 256 * 256 * 4


def test_external_weights_are_linked_and_not_copied(tmp_path):
    own_files = [file for file in copied(tmp_path, external=True) if not file.samefile(tmp_path / "w")]
    assert sum(file.stat().st_size for file in own_files) < 10_000


def test_unaligned_weights_are_copied_once_for_all_sessions(tmp_path):
    path = tmp_path / "m.onnx"
    onnx.save(with_weights(TEXT, large=(256, 256), small=(256, 8)), path)
    model = load_model(JobFiles(path))
    aligned = AlignedCopies(tmp_path / "aligned", model.payloads)
    for folder in (tmp_path / "first", tmp_path / "second"):
        folder.mkdir()
        assert np.array_equal(Runner(save_linked(model, folder, aligned)).run(FEED)["y"], Runner(path).run(FEED)["y"])
        assert (folder / "copied.data").stat().st_size == 0
    assert (tmp_path / "aligned").stat().st_size == 256 * 256 * 4
