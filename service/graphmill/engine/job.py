"""A job, and the files and limits that it is given. Importing this module loads no model library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from graphmill.engine.spec import JobSpec
from graphmill.engine.spec.compress import MetricFunction

Progress = Callable[[str], None]
"""A function that is called with the name of each stage as the stage starts."""


@dataclass(frozen=True)
class JobFiles:
    """The input files. Their names do not matter, because a format is recognized by its content."""

    model: Path
    data: Mapping[str, Path] | None = None
    """External data files by their uploaded names. None means that they are in the model's folder.

    If `model` is a folder, or stands for an uploaded one, these are all of its files.
    """
    profile: Path | None = None
    samples: Path | None = None
    """An `.npz` file with the user's inputs. For a folder, they may also be raw inputs."""
    baseline: "JobFiles | None" = None
    """The model or the folder that the gate compares with, in place of the input."""

    def absolute(self) -> "JobFiles":
        """Returns the same files by paths that still hold after the working directory has changed."""
        paths = {name: path.absolute() for name, path in vars(self).items() if isinstance(path, Path)}
        data = self.data and {name: path.absolute() for name, path in self.data.items()}
        return replace(self, data=data, baseline=self.baseline and self.baseline.absolute(), **paths)


@dataclass(frozen=True)
class Limits:
    """A graph that exceeds one of these limits is refused."""

    nodes: int = 2_000_000
    nesting: int = 24
    tensor_bytes: int = 16 * 2**30
    sample_bytes: int = 2 * 2**30


@dataclass(frozen=True)
class Job:
    """What the stages are asked to do, and where. What they produce is in `stages.base.Results`."""

    files: JobFiles
    format: str
    spec: JobSpec
    limits: Limits
    artifacts: Path
    """If the job succeeds, the user gets every file in this folder."""
    scratch: Path
    """A folder for temporary files, which is deleted when the job ends."""
    result_name: str | None = None
    """The name that the user chose for the result's file. Its data and its alternatives are named after it."""
    progress: Progress | None = None
    """A long stage calls this with its name and what it is doing, such as `compress: calibrating 40%`."""
    metric: MetricFunction | None = None
    """The user's own metric for compression. Only a job in the user's process can have one."""
    max_rewrites: int | None = None
    """Stops the optimizer after this many rewrites. Verification sets it to search for a faulty rewrite."""
