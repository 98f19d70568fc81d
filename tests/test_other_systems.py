"""The library and `run` on a simulated Windows and macOS, with another build of ONNX Runtime and an ASCII locale."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from tests.support.deployment import environment, graphmill
from tests.support.rewriting import parse

SIMULATION = Path(__file__).parent / "support/other_system"
LIBRARY = """
import graphmill, numpy
from graphmill.engine.pipeline import engine_version

result = graphmill.optimize("m.onnx", {"compress": {"goal": "size", "types": ["float16"]}})
result.save("saved.onnx")
assert result.report.compress.layers and engine_version()
assert graphmill.compare("m.onnx", "m.onnx").status == "passed"
assert graphmill.open_parts("out").run({"x": numpy.ones((1, 256), "float32")})["y"].shape == (1, 256)
"""


def on(platform, **variables):
    path = os.pathsep.join(filter(None, [str(SIMULATION), os.environ.get("PYTHONPATH")]))
    ascii_locale = {"LC_ALL": "C", "PYTHONUTF8": 0, "PYTHONCOERCECLOCALE": 0}
    return environment(SIMULATED_PLATFORM=platform, PYTHONPATH=path, **ascii_locale, **variables)


@pytest.fixture
def folder(tmp_path):
    """Holds a model with weights that ONNX Runtime maps, a name outside ASCII, and a folder for temporary files."""
    model = parse("g (float[N, 256] x) => (float[N, 256] y) { a = MatMul(x, v) b = Identity(a) y = MatMul(b, w) }")
    model.graph.node[0].name = "première"
    for name in "vw":
        weight = np.random.default_rng(ord(name)).normal(size=(256, 256)).astype("float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "temporary").mkdir()
    return tmp_path


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_jobs_run_and_leave_no_files_behind(folder, platform):
    env = on(platform, TMPDIR=folder / "temporary")
    flags = ["--external-data", "--stages", 2, "--streams", 2, "--memory", "--benchmark", "--strict"]
    done = graphmill("run", "m.onnx", "-o", "out", *flags, env=env, cwd=folder)
    assert done.returncode == 0, done.stderr
    report = json.loads((folder / "out/report.json").read_bytes())
    assert report["benchmark"]["runtime"] == f"onnxruntime {onnxruntime.__version__}"

    called = subprocess.run([sys.executable, "-c", LIBRARY], env=env, cwd=folder, capture_output=True, text=True)
    assert called.returncode == 0, called.stderr
    assert ("simulation: refused" in done.stderr + called.stderr) == (platform == "win32")
    assert [*folder.rglob("*graphmill-*")] == []


@pytest.mark.parametrize("command", ["serve --port 0", "worker", "gc", "token list"])
def test_the_service_says_that_it_needs_linux(tmp_path, command):
    done = graphmill(*command.split(), env=on("win32"), cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert "only on Linux" in done.stderr
