"""Makes a job misbehave as its `profile` file says. Python loads this where its folder is on PYTHONPATH."""

import dataclasses
import errno
import json
import os
import resource
import signal
import sys
import time
from pathlib import Path


def misbehave(progress, hold=None, crash=None, eat_mb=None, sleep=None, fault=None, full_disk=None):
    progress("mischief")
    if hold:
        Path(hold).write_text(str(os.getpid()))
        while Path(hold).exists():
            time.sleep(0.01)
    if crash:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.kill(os.getpid(), signal.SIGSEGV)
    if eat_mb:
        eaten = b"x" * (eat_mb * 2**20)
        time.sleep(30 if eaten else 0)
    if sleep:
        time.sleep(sleep)
    if fault:
        raise KeyError(fault)
    if full_disk and Path(full_disk).exists():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def run_job(files, spec, out_dir, progress, limits):
    mischief = {}
    if files.profile and (text := files.profile.read_bytes()).startswith(b'{"mischief"'):
        mischief, files = json.loads(text)["mischief"], dataclasses.replace(files, profile=None)
    warning = mischief.pop("warn", None)
    if mischief:
        misbehave(progress, **mischief)
    report = well_behaved(files, spec, out_dir, progress, limits)
    if warning:
        report.warnings.append(JobWarning(code=warning, message="mischief"))
    return report


def write_layout(files, *arguments, **options):
    """A hidden job has no profile, so it misbehaves if its graph file reads `hold PATH`."""
    with files.model.open("rb") as file:
        if file.read(5) == b"hold ":
            misbehave(lambda _: None, hold=file.read().decode())
    well_drawn(files, *arguments, **options)


if "graphmill.worker.child_main" in sys.orig_argv:
    from graphmill.engine import pipeline
    from graphmill.engine.inspect.drawing import layout
    from graphmill.engine.report.warnings import JobWarning

    well_behaved, pipeline.run_job = pipeline.run_job, run_job
    well_drawn, layout.write_layout = layout.write_layout, write_layout
