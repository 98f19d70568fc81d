"""What a worker and its child say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphmill.engine.job import JobFiles, Limits


@dataclass(frozen=True)
class Task:
    files: JobFiles
    spec: dict[str, Any]
    """The job's spec, or the function's keyword arguments."""
    function: str | None
    out_dir: Path
    limits: Limits
    memory_mb: int | None


@dataclass(frozen=True)
class Ready:
    engine_version: str


@dataclass(frozen=True)
class Stage:
    name: str


@dataclass(frozen=True)
class Done:
    artifacts: list[str]


@dataclass(frozen=True)
class Failed:
    code: str
    message: str
    traceback: str | None = None


@dataclass(frozen=True)
class DiskFull:
    reason: str


@dataclass(frozen=True)
class Crashed:
    """Never sent: this is what the worker makes of a child that is gone."""

    cause: str


Message = Ready | Stage | Done | Failed | DiskFull | Crashed
