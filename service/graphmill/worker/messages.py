"""The messages between a worker and its child process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphmill.documents import Abilities
from graphmill.engine.job import JobFiles, Limits


@dataclass(frozen=True)
class JobTask:
    files: JobFiles
    spec: dict[str, Any]
    """The job's spec, or the options of a derivation."""
    derivation: str | None
    """The kind of data that a hidden job derives from the graph. None for a user's job."""
    out_dir: Path
    limits: Limits
    memory_mb: int
    timing_lock: Path
    """The file that a job locks while it times models."""


@dataclass(frozen=True)
class Survey:
    """Asks a child what this machine has."""


@dataclass(frozen=True)
class Surveyed:
    abilities: Abilities


@dataclass(frozen=True)
class Ready:
    engine_version: str


@dataclass(frozen=True)
class StageStarted:
    name: str


@dataclass(frozen=True)
class Done:
    artifacts: list[str]
    reusable: bool = True


@dataclass(frozen=True)
class Failed:
    code: str
    message: str
    traceback: str | None = None


@dataclass(frozen=True)
class Crashed:
    """The child process has died. The worker makes this message itself."""

    cause: str


Message = Ready | Surveyed | StageStarted | Done | Failed | Crashed
