"""`run`, `submit`, `Client.download` and `Optimized.save` lose no file, and leave none behind."""

import errno
import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

import graphmill
from graphmill.engine.formats.destination import Destination
from graphmill.engine.formats.work_folders import WorkFolder
from tests.support import deployment
from tests.support.service_fixtures import sqlite_only
from tests.support.verifying import with_weights

CHAIN = (
    "g (float[1,64] x) => (float[1,64] y) { a = MatMul(x, v) i = Identity(a) b = Sin(i) c = MatMul(b, w) y = Cos(c) }"
)
QUICK = {"verify": False}
EXTERNAL = QUICK | {"external_data": True}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / "files").mkdir()
    monkeypatch.chdir(folder)
    return folder


def write_model(path, data=None):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(with_weights(CHAIN, v=(64, 64), w=(64, 64)), path, save_as_external_data=bool(data), location=data)


def contents(folder="."):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def write(destination, files, move=os.replace):
    with destination.writing(move) as staged:
        for name, content in files.items():
            (staged / name).write_bytes(content)


def stages(count):
    return QUICK | {"partition": {"by": "stages", "count": count}}


def rename_leaving_data():
    write_model("model.onnx", "model.onnx.data")
    with Path("model.onnx.data").open("ab") as file:  # so that the result's data differs
        file.write(b"more")
    Path("model.onnx").rename("original.onnx")


WRITERS = {
    "save": lambda: graphmill.optimize("original.onnx", EXTERNAL).save("model.onnx"),
    "save a proto": lambda: graphmill.optimize(onnx.load("original.onnx"), EXTERNAL).save("model.onnx"),
    "run": lambda: graphmill.run("original.onnx", EXTERNAL, "."),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_the_data_of_a_renamed_model_is_not_replaced(folder, writer):
    rename_leaving_data()
    before = contents()
    with pytest.raises(graphmill.GraphmillError, match=r"would overwrite.*model\.onnx\.data"):
        WRITERS[writer]()
    assert contents() == before


def test_a_model_that_is_named_as_the_result_is_replaced_with_its_data(folder):
    write_model("m.onnx", "m.onnx.data")
    original = onnx.load("m.onnx")
    graphmill.optimize("m.onnx", EXTERNAL).save("m.onnx")
    assert (sorted(contents()), len(onnx.load("m.onnx").graph.node)) == (["m.onnx", "m.onnx.data"], 4)
    assert onnx.load("m.onnx").graph.initializer[1].raw_data == original.graph.initializer[1].raw_data


def test_a_job_that_would_replace_its_input_is_refused_before_it_starts(folder):
    write_model("model.onnx")
    with pytest.raises(graphmill.GraphmillError, match=r"overwrite the input model\.onnx"):
        graphmill.run("model.onnx", {}, ".", progress=pytest.fail)


def test_a_full_disk_leaves_the_earlier_file(folder):
    resource = pytest.importorskip("resource")
    write_model("in.onnx")
    Path("m.onnx").write_bytes(b"earlier")
    result, before = graphmill.optimize("in.onnx", EXTERNAL), contents()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            result.save("m.onnx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents() == before


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
@pytest.mark.parametrize("after_moving", [False, True])
@pytest.mark.parametrize("step", range(7))
def test_a_failure_at_any_rename_restores_the_earlier_result(folder, step, after_moving, error):
    report = json.dumps({"format": "onnx", "verification": {}, "artifacts": ["old.json"]}).encode()
    old = {"model.onnx": b"old", "model.onnx.data": b"old", "old.json": b"old", "report.json": report}
    write(Destination(folder), old)
    new, steps = dict.fromkeys(["model.onnx", "model.onnx.data", "report.json"], b"new"), iter(range(100))

    def move(source, target):
        fails = next(steps) == step
        if after_moving or not fails:
            source.replace(target)
        now = contents()
        assert "model.onnx" not in now or now["model.onnx"] == now["model.onnx.data"], "a kill here mixes two results"
        if fails:
            raise error

    with pytest.raises(error):
        write(Destination(folder), new, move)
    assert contents() == old


def test_results_that_are_written_at_once_do_not_mix(folder):
    names = [f"{number}.json" for number in range(20)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda mark: write(Destination(folder), dict.fromkeys(names, bytes([mark]))), range(8)))
    assert (sorted(contents()), len(set(contents().values()))) == (sorted(names), 1)


@pytest.mark.parametrize("writer", ["save", "run"])
def test_the_mode_and_the_symlink_are_kept(folder, writer):
    write_model("in.onnx")
    Path("store").mkdir()
    Path("store/v1").touch(0o640)
    Path("model.onnx").symlink_to("store/v1")
    graphmill.optimize("in.onnx", QUICK).save("model.onnx") if writer == "save" else graphmill.run(
        "in.onnx", QUICK, "."
    )
    assert (Path("model.onnx").is_symlink(), Path("store/v1").stat().st_mode & 0o777) == (True, 0o640)
    assert (list(contents("store")), len(onnx.load("model.onnx").graph.node)) == (["v1"], 4)


def test_a_link_may_lead_to_another_file_system(folder):
    Path("other").mkdir()
    Path("out").mkdir()
    Path("out/m").symlink_to("../other/m")

    def move(source, target):
        if ("other" in source.parts) != ("other" in target.parts):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        source.replace(target)

    write(Destination(folder / "out"), {"m": b"new"}, move)
    assert contents() == {"out/m": b"new", "other/m": b"new"}


def test_what_the_earlier_report_lists_is_removed_and_nothing_else(folder):
    write_model("in.onnx")
    graphmill.run("in.onnx", stages(4) | {"streams": {"count": 2}}, "out")
    Path("out/parts/notes.txt").write_text("mine")
    report = json.loads(Path("out/report.json").read_text())
    report["artifacts"] += ["../in.onnx", str(folder / "in.onnx"), "link/in.onnx", "parts"]
    Path("out/report.json").write_text(json.dumps(report))
    Path("out/link").symlink_to(folder)
    artifacts = graphmill.run("in.onnx", stages(2), "out").artifacts
    Path("out/link").unlink()
    assert set(contents()) == {"in.onnx", "out/parts/notes.txt", *(f"out/{name}" for name in artifacts)}


def test_earlier_parts_are_removed_from_a_linked_folder_too(folder):
    write_model("in.onnx")
    for name in ("out", "elsewhere"):
        Path(name).mkdir()
    Path("out/parts").symlink_to("../elsewhere")
    for count in (3, 2):
        graphmill.run("in.onnx", stages(count), "out")
    assert set(contents("elsewhere")) == {"000.onnx", "001.onnx"}


def test_an_earlier_artifact_that_is_now_the_input_stays(folder):
    write_model("in.onnx")
    graphmill.run("in.onnx", stages(2), "out")
    graphmill.run("out/parts/001.onnx", QUICK, "out")
    assert set(contents("out")) == {"model.onnx", "report.json", "rewrites.json", "parts/001.onnx"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_job_leaves_no_folder_for_good(folder, number):
    write_model("in.onnx")
    program = f"""import graphmill, os
graphmill.run("in.onnx", {QUICK}, "out", progress=lambda stage: stage == "save" and os.kill(os.getpid(), {number:d}))"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -number
    assert len(list(Path("out").iterdir())) == (number == signal.SIGKILL)
    with WorkFolder(folder / "out") as of_running_job:
        graphmill.run("in.onnx", QUICK, "out")
        assert {path.name for path in Path("out").iterdir()} == {
            "model.onnx",
            "report.json",
            "rewrites.json",
            of_running_job.name,
        }
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_large_result_takes_its_files_with_it(folder, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr("graphmill.in_memory._SMALL_BYTES", 0)
    result = graphmill.optimize(with_weights(CHAIN, v=(64, 64), w=(64, 64)), QUICK)
    assert contents()
    del result
    assert list(folder.iterdir()) == []


@sqlite_only
def test_submit_replaces_no_model_of_its_batch(api, folder):
    write_model("model.onnx")
    write_model("out/model/model.onnx")
    before, env = contents(), deployment.environment(url=api.base_url, token=api.token)
    for arguments in (["model.onnx", "-o", "."], ["model.onnx", "out/model/model.onnx", "-o", "out"]):
        done = deployment.graphmill("submit", *arguments, "--no-verify", env=env, cwd=folder)
        assert (done.returncode, "overwrite the input" in done.stderr) == (2, True)
        assert before.items() <= contents().items()


@sqlite_only
def test_download_knows_the_input_and_the_earlier_result(api, folder):
    write_model("model.onnx")
    before = contents()
    with graphmill.Client(str(api.base_url), api.token) as one, graphmill.Client(str(api.base_url), api.token) as other:
        four, two = (one.wait(one.submit("model.onnx", stages(count)).id) for count in (4, 2))
        for client in (one, other):
            with pytest.raises(graphmill.GraphmillError, match="overwrite the input"):
                client.download(two.id, ".")
        assert contents() == before
        for job in (four, two):
            other.download(job.id, "out")
    assert sorted(contents("out")) == sorted(two.artifacts)
