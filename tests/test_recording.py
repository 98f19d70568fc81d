import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import graphmill
from graphmill.engine.runtime import feed_recorder
from tests.support import folders
from tests.support.deployment import environment
from tests.support.deployment import graphmill as command

PROGRAM = """
import os, random, sys
assert not {"numpy", "onnxruntime", "graphmill"} & set(sys.modules)
import numpy as np, onnxruntime
random.seed(1)
sessions = [onnxruntime.InferenceSession(f"pair/{name}/model.onnx") for name in ("det", "rec")]
for number in range(40):
    for length, session in enumerate(sessions, 1):
        outputs = session.run(None, input_feed={"input_ids": np.full((1, length), number)})
print(outputs, random.random(), os.environ.get("OWN_SITE"), flush=True)
os._exit(7)
"""


def feeds(path, name="input_ids"):
    with np.load(path) as arrays:
        return [arrays[key] for key in arrays if key.endswith(f"/{name}")]


@pytest.fixture
def session(tmp_path):
    text = '<ir_version: 8, opset_import: ["": 17]> g (float[n] x) => (float[n] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(text), tmp_path / "neg.onnx")
    return onnxruntime.InferenceSession(tmp_path / "neg.onnx")


def test_the_command_changes_nothing_and_each_model_gets_its_own_samples(tmp_path):
    models = {"det/model.onnx": folders.encoder(), "rec/model.onnx": folders.classifier()}
    pair = folders.write_folder(tmp_path / "pair", models)
    (tmp_path / "sitecustomize.py").write_text("import os; os.environ['OWN_SITE'] = 'ran'")
    program, options = [sys.executable, "-c", PROGRAM], {"env": environment(PYTHONPATH=tmp_path), "cwd": tmp_path}
    options["env"]["PYTHONPATH"] = str(tmp_path)
    plain = subprocess.run(program, capture_output=True, text=True, **options)
    recorded = command("record", "-o", "samples", "--count", "5", "--", *program, **options)
    assert (recorded.returncode, recorded.stdout, plain.stdout.split()[-1]) == (7, plain.stdout, "ran")
    assert sorted(path.name for path in (tmp_path / "samples").iterdir()) == ["det-model.npz", "rec-model.npz"]
    spec, samples = {"verify": {"generate": False}}, tmp_path / "samples"
    reports = graphmill.run(pair, spec, tmp_path / "out", samples=samples).models.values()
    assert [one.verification.runs for one in reports] == [[{"input_ids": [1, length]}] * 5 for length in (1, 2)]
    alone = graphmill.optimize(pair / "rec/model.onnx", spec, samples=samples).report
    assert alone.verification.runs == [{"input_ids": [1, 2]}] * 5


def test_a_command_that_runs_no_session_is_an_error(tmp_path):
    done = command("record", "-o", tmp_path, "--", sys.executable, "-c", "pass")
    assert (done.returncode, "nothing was recorded" in done.stderr) == (1, True)


def test_the_draw_is_even_and_holds_the_values_at_the_time_of_each_run(session, tmp_path):
    state = np.zeros(1, "float32")
    with graphmill.record(tmp_path / "samples", count=100) as recorded:
        for _ in range(2000):
            state += 1
            session.run(None, {"x": state})
    session.run(None, {"x": -state})
    assert recorded == {tmp_path / "samples/neg.npz": 100}
    values = np.concatenate(feeds(tmp_path / "samples/neg.npz", "x"))
    assert len(set(values)) == 100
    assert np.histogram(values, 4, (1, 2000))[0].min() >= 15


def test_many_short_processes_do_not_all_keep_the_same_run(session, tmp_path):
    for _ in range(12):
        detach = feed_recorder.attach_here(feed_recorder.Recorder(tmp_path, 1))
        for step in range(4):
            session.run(None, {"x": np.full(1, step, "float32")})
        detach()
    assert len({np.load(path)["x"].item() for path in tmp_path.glob("*/others/*.npz")}) > 1


def test_rare_feeds_with_an_empty_input_are_kept_and_bytes_are_bounded(session, tmp_path, monkeypatch):
    monkeypatch.setattr(feed_recorder, "MOST_BYTES", 45_000)
    with graphmill.record(tmp_path):
        for number in range(300):
            session.run(None, {"x": np.ones(1000 if number % 100 else 0, "float32")})
    assert sorted(array.size for array in feeds(tmp_path / "neg.npz", "x")) == [0] * 3 + [1000] * 10


def test_failed_runs_are_left_out_and_a_failing_block_keeps_its_samples(session, tmp_path, capsys):
    binding = session.io_binding()
    binding.bind_cpu_input("x", np.ones(2, "float32"))
    binding.bind_output("y")
    with pytest.raises(Exception, match="Unexpected input data type"), graphmill.record(tmp_path):
        session.run_with_iobinding(binding)
        session.run_with_ort_values(["y"], {"x": onnxruntime.OrtValue.ortvalue_from_numpy(np.ones(1, "float32"))})
        session.run(None, {"x": np.ones(3)})
    assert [array.size for array in feeds(tmp_path / "neg.npz", "x")] == [1]
    assert "an I/O binding hides its inputs" in capsys.readouterr().err
