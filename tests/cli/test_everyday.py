"""The one-file `run`, `--strict`, `inspect` and `compare`, through the command."""

import json
import os
import pty
import subprocess
import sys

import numpy as np
import onnx
import pytest

from tests.support.deployment import environment, graphmill
from tests.support.service_fixtures import sqlite_only
from tests.support.verifying import with_weights

TEXT = "g (float[1,64] x) => (float[1,64] y) { h = MatMul(x, w) i = Identity(h) [squash] t = %s(i) y = Neg(t) }"


@pytest.fixture
def folder(tmp_path):
    for name, op in (("in.onnx", "Tanh"), ("wrong.onnx", "Sigmoid")):
        onnx.save(with_weights(TEXT % op, w=(64, 64)), tmp_path / name)
    return tmp_path


def test_run_writes_just_the_model_with_the_interface_that_the_flags_ask_for(folder):
    flags = ["--rebatch", "n", "--rename", "x=image", "--io-type", "y=float16", "--external-data", "--strict"]
    run = graphmill("run", "in.onnx", "new/small.onnx", *flags, cwd=folder)
    assert (run.returncode, run.stderr, run.stdout.splitlines()[0]) == (0, "", "Verification passed")
    assert sorted(path.name for path in (folder / "new").iterdir()) == ["small.onnx", "small.onnx.data"]
    graph = onnx.load(folder / "new/small.onnx").graph
    declared = [onnx.helper.printable_value_info(value) for value in (*graph.input, *graph.output)]
    assert declared == ["%image[FLOAT, nx64]", "%y[FLOAT16, nx64]"]


def test_run_never_overwrites_its_input(folder):
    before = (folder / "in.onnx").read_bytes()
    (folder / "link.onnx").hardlink_to(folder / "in.onnx")
    run = graphmill("run", "in.onnx", "link.onnx", cwd=folder)
    assert (run.returncode, "overwrite the input" in run.stderr) == (2, True)
    assert (folder / "link.onnx").read_bytes() == before


def test_strict_fails_without_a_verdict_and_progress_shows_on_a_terminal(folder):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "graphmill", "run", "in.onnx", "out.onnx", "--no-verify", "--strict"]
    run = subprocess.run(command, cwd=folder, env=environment() | {"TERM": "xterm"}, stderr=terminal, timeout=120)
    os.close(terminal)
    shown = os.read(screen, 2**16).decode()
    os.close(screen)
    assert (run.returncode, "save" in shown, "--strict: verification was skipped" in shown) == (5, True, True)


def test_inspect_needs_no_weights_and_lists_what_does_not_fit(folder):
    onnx.save(onnx.load(folder / "in.onnx"), folder / "big.onnx", save_as_external_data=True, location="weights")
    big = onnx.load(folder / "big.onnx", load_external_data=False)
    big.graph.initializer[0].dims[1] = big.graph.output[0].type.tensor_type.shape.dim[1].dim_value = 2**24
    del big.graph.initializer[0].external_data[1:]
    (folder / "big.onnx").write_bytes(big.SerializeToString())
    os.truncate(folder / "weights", 2**32)
    found = json.loads(
        graphmill("inspect", "big.onnx", "--json", "--target", '{"exclude_ops": ["Tanh"]}', cwd=folder).stdout
    )
    assert found["inputs"] == [{"name": "x", "dtype": "float32", "shape": [1, 64], "bytes": 256}]
    assert (found["opsets"], found["ops"]["MatMul"], found["parameters"]) == ({"ai.onnx": 18}, 1, 2**30)
    assert (found["flops"], found["largest_weights"][0]["bytes"]) == (2**31 + 2**25, 2**32)
    assert [row["node"] for row in found["target"]["unsupported"]] == ["squash"]


def test_compare_gives_its_verdict_as_the_exit_status(folder):
    np.savez(folder / "s.npz", x=np.ones((1, 64)))
    same = graphmill("compare", "in.onnx", "in.onnx", "--json", "--samples", "s.npz", cwd=folder)
    assert (same.returncode, json.loads(same.stdout)["outputs"][0]["max_error"]) == (0, 0)
    other = graphmill("compare", "in.onnx", "wrong.onnx", cwd=folder)
    assert (other.returncode, "t, from node squash (Tanh)" in other.stdout) == (1, True)


@sqlite_only
def test_the_same_works_through_a_server(api, folder):
    env = environment(url=api.base_url, token=api.token)
    flags = ["--rebatch", "4", "--external-data", "--target", '{"ops": ["Neg"]}', "--strict", "--json"]
    run = graphmill("submit", "in.onnx", *flags, env=env, cwd=folder)
    job = json.loads(run.stdout)
    assert (run.returncode, job["verdict"], job["error"]["code"], job["out_dir"]) == (5, "passed", "strict", "out")
    assert (folder / "out/model.onnx.data").stat().st_size == 64 * 64 * 4
    found = api.get(f"/v1/jobs/{job['id']}/result/inspect?target=onnxruntime").json()
    assert (found["inputs"][0]["shape"], found["target"]["fits"]) == ([4, 64], True)
