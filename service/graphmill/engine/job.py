"""A job, and the files and limits that it is given. Importing this loads no model library."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from graphmill.engine.spec import JobSpec

Progress = Callable[[str], None]
"""Called with the name of each stage as it starts."""


@dataclass(frozen=True)
class JobFiles:
    """The input files. Their names mean nothing: formats are told by content."""

    model: Path
    data: Mapping[str, Path] | None = None
    """External data by uploaded name. None means that it lies in the model's folder."""
    profile: Path | None = None
    samples: Path | None = None
    """Inputs to verify on, as an `.npz` file."""


@dataclass(frozen=True)
class Limits:
    """Bounds past which a graph is refused."""

    nodes: int = 2_000_000
    nesting: int = 24
    tensor_bytes: int = 16 * 2**30
    sample_bytes: int = 2 * 2**30


@dataclass
class Job:
    files: JobFiles
    format: str
    spec: JobSpec
    limits: Limits
    artifacts: Path
    """Every file left in this folder is a result of the job, if it succeeds."""
    scratch: Path
    """For files that last only as long as the job."""
    progress: Progress | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    dumps: int = 0
    feeds: list[dict[str, Any]] = field(default_factory=list)
    """The inputs that an ONNX result was verified on, for later stages to run their own results on."""

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self.progress is not None:
            self.progress(name)
        started = perf_counter()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + perf_counter() - started, 6)
