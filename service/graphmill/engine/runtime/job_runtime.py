"""A runtime as a job uses it: in a subprocess, and within the job's limits. All sessions of a job are opened here."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from graphmill.engine.formats import save_model
from graphmill.engine.ir import Model
from graphmill.engine.job import Job
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.isolation.process import isolated
from graphmill.engine.runtime.isolation.system import release_freed_memory
from graphmill.engine.runtime.linked_file import AlignedCopies, save_linked
from graphmill.engine.runtime.protocol import DEFAULT, Capability, Description, Refusal, Runtime, Settings
from graphmill.engine.runtime.runner import MIN_LOAD_SECONDS, REFERENCE, Runner, without_folder
from graphmill.engine.spec.verify import VerifySpec


@dataclass(frozen=True)
class JobRuntime:
    runtime: Runtime
    seconds: float
    memory_mb: float
    """With `seconds`, the limits of one run."""
    scratch: Path

    @cached_property
    def description(self) -> Description:
        """Raises `RunError` if the runtime does not start, as when its library is not installed."""
        return isolated(self.runtime.describe, doing="starting the runtime")

    @cached_property
    def absence(self) -> str | None:
        """Why the runtime cannot be used on this machine, if it cannot."""
        try:
            _ = self.description
        except RunError as error:
            return str(error)
        return None

    @property
    def is_reference(self) -> bool:
        return type(self.runtime) is type(REFERENCE) and vars(self.runtime) == vars(REFERENCE)

    def can(self, needs: Capability) -> bool:
        """Checks whether the runtime has all of these capabilities on this machine."""
        return needs in self.runtime.capabilities and not self.absence and not needs & self.description.missing

    def with_margin(self, factor: float) -> Self:
        """Returns the runtime with a multiple of the limits."""
        return replace(self, seconds=factor * self.seconds, memory_mb=factor * self.memory_mb)

    def refusals(self, model: Path) -> list[Refusal]:
        """Returns what the runtime does not take of a model. Raises `StoppedError` if it crashes or passes a limit."""
        seconds, doing = max(self.seconds, MIN_LOAD_SECONDS), f"loading {model.name}"
        try:
            return isolated(self.runtime.refusals, model.absolute(), doing=doing, seconds=seconds, memory_mb=None)
        except StoppedError:
            raise
        except RunError as error:
            return [Refusal(without_folder(error, model))]

    def open(
        self,
        model: Model | Path,
        name: str,
        settings: Settings = DEFAULT,
        *,
        keep: TemporaryDirectory[str] | None = None,
        aligned: AlignedCopies | None = None,
    ) -> Runner:
        """Opens a session, by default with the options that users have. `name` is used in messages.

        `keep` is the folder of a file, which is then deleted with the session. A model in memory is first written to
        such a folder, with links to its weights or to their copies in `aligned`.
        """
        runner = partial(
            Runner, settings=settings, runtime=self.runtime, seconds=self.seconds, memory_mb=self.memory_mb, name=name
        )
        if isinstance(model, Path):
            return runner(model, keep=keep)
        folder = scratch_folder(self.scratch)
        path = save_linked(model, Path(folder.name), aligned)
        release_freed_memory()  # building a model frees arrays as large as its weights
        try:
            return runner(path, keep=folder)
        except StoppedError:
            raise
        except RunError:  # a runtime may not take external data everywhere
            folder = scratch_folder(self.scratch)
        return runner(save_model(model, Path(folder.name))[0], keep=folder)


def job_runtime(job: Job, runtime: Runtime = REFERENCE) -> JobRuntime:
    """Returns a runtime with the job's limits. The default is the reference, which says what a model computes."""
    limits = job.spec.verify or VerifySpec()
    return JobRuntime(runtime, limits.run_seconds, limits.run_memory_mb, job.scratch)
