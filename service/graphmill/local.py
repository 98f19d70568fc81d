"""A job in this process, with no server or database."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from graphmill.engine.job import JobFiles, Progress
from graphmill.engine.pipeline import run_job
from graphmill.engine.report import Report
from graphmill.engine.spec import JobSpec, parse_spec


def run(
    model_path: str | PathLike[str],
    spec: JobSpec | Mapping[str, Any] | None,
    out_dir: str | PathLike[str],
    *,
    profile: str | PathLike[str] | None = None,
    samples: str | PathLike[str] | None = None,
    baseline: str | PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Report:
    """Does what the spec asks, and writes the artifacts into `out_dir`. Raises `GraphmillError` for faulty input."""
    files = JobFiles(
        Path(model_path),
        profile=Path(profile) if profile else None,
        samples=Path(samples) if samples else None,
        baseline=JobFiles(Path(baseline)) if baseline else None,
    )
    return run_job(files, parse_spec(spec), Path(out_dir), progress)
