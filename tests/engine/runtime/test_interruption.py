"""Ctrl-C ends a job and its subprocess without waiting for it, and a job needs no working directory."""

import subprocess
import sys

import onnx
import psutil
import pytest

import graphmill
from graphmill.demo import example_model
from graphmill.engine.runtime.isolation.process import current_process
from tests.support.rewriting import parse

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals, and to delete a folder that is in use")

# The subprocess is in a call that never ends when the signal comes.
STUCK_JOB = """
import os, signal, sys
import psutil
import graphmill.cli
from graphmill.engine.runtime.isolation.process import isolated
from graphmill.engine.runtime.runner import Runner

def run(runner, *args):
    if runner._name == "the result":
        print(*(child.pid for child in psutil.Process().children()), flush=True)
        code = f"import os, time; os.kill({os.getpid()}, {signal.SIGINT}); time.sleep(86400)"
        isolated(exec, code, doing="hanging", seconds=86400)
    return usual(runner, *args)

usual, Runner.run = Runner.run, run
signal.signal(signal.SIGINT, signal.default_int_handler)
if sys.argv[1] == "run":
    graphmill.cli.main()
try:
    graphmill.optimize(sys.argv[1])
except KeyboardInterrupt:
    assert not psutil.Process().children()
    sys.exit(130)
"""


def subprocesses():
    return set(psutil.Process().children())


@pytest.mark.parametrize("arguments", [["run", "model.onnx", "-o", "out"], ["model.onnx"]], ids=["command", "python"])
def test_ctrl_c_does_not_wait_for_a_call_in_the_subprocess(arguments, tmp_path):
    onnx.save(parse("g (float[2] x) => (float[2] y) { y = Sin(x) }"), tmp_path / "model.onnx")
    command = [sys.executable, "-c", STUCK_JOB, *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (130, "")
    assert [psutil.pid_exists(int(pid)) for pid in done.stdout.split()] == [False]
    assert not list(tmp_path.glob("out/*"))


@pytest.mark.parametrize("stage", ["load", "verify", "partition", "benchmark"])
def test_ctrl_c_at_any_stage_leaves_no_process_and_the_next_job_works(stage):
    def interrupt(started):
        if started == stage:
            raise KeyboardInterrupt

    current_process().stop()
    others = subprocesses()
    with pytest.raises(KeyboardInterrupt):
        spec = {"partition": {"by": "stages", "count": 2}, "benchmark": True}
        graphmill.optimize(example_model(), spec, progress=interrupt)
    assert subprocesses() <= others
    assert graphmill.optimize(example_model()).report.verification.status == "passed"


@pytest.mark.parametrize("started_there", [False, True])
def test_a_job_is_verified_in_a_working_directory_that_was_deleted(started_there, tmp_path, monkeypatch):
    current_process().stop()
    monkeypatch.setattr(sys, "path", ["", *sys.path])
    monkeypatch.chdir(tmp_path)
    if started_there:
        graphmill.optimize(example_model())
    tmp_path.rmdir()
    try:
        report = graphmill.optimize(example_model()).report
    finally:
        monkeypatch.undo()
        current_process().stop()
    assert (report.verification.status, report.warnings) == ("passed", [])
