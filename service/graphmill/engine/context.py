"""One running job, as its stages see it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import Any

from graphmill.engine.formats import load_model, save_model
from graphmill.engine.ir import Model
from graphmill.engine.job import JobFiles, Limits, Progress
from graphmill.engine.spec import JobSpec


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

    def load(self) -> Model:
        """The input as it came. Each call reads it anew, which copies no weights."""
        return load_model(self.files, self.limits, self.format)

    def dump(self, stage: str, model: Model) -> None:
        """Save the graph as it is after a stage, if the spec asks for that."""
        if self.spec.dump:
            (self.artifacts / "dump").mkdir(exist_ok=True)
            save_model(model, self.artifacts / "dump", f"{self.dumps}_{stage}")
            self.dumps += 1

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        if self.progress is not None:
            self.progress(name)
        started = perf_counter()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + perf_counter() - started, 6)
