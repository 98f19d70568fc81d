"""Runs and times a job's models in ONNX Runtime as they would be deployed, and provides inputs for them."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from graphmill.engine.formats import load_input, save_model
from graphmill.engine.ir import Model
from graphmill.engine.job import Job
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.rewrite.interface import apply_interface
from graphmill.engine.runtime.errors import RunError, StoppedError
from graphmill.engine.runtime.isolation.held_files import scratch_folder
from graphmill.engine.runtime.isolation.memory import release_freed_memory
from graphmill.engine.runtime.linked_file import save_linked
from graphmill.engine.runtime.runner import Runner, Values
from graphmill.engine.runtime.speed import AS_DEPLOYED, compare_speed, cpu_name
from graphmill.engine.runtime.version import subprocess_version
from graphmill.engine.spec.verify import VerifySpec
from graphmill.engine.workload.cases import CaseFinder
from graphmill.engine.workload.feeds import feed_shapes
from graphmill.engine.workload.samples import read_samples

TIMED_SAMPLES = 4
"""The number of samples that timing uses in turn."""


class Testbed:
    def __init__(self, job: Job) -> None:
        self._job, self.scratch = job, job.scratch
        self.original = load_input(job)
        """The job's input model, with the inputs and outputs that the spec asks for."""
        before = frozenset(value.name for value in self.original.graph.inputs)
        apply_interface(self.original, job.spec)
        dropped, path = before - {value.name for value in self.original.graph.inputs}, job.files.samples
        self.samples = read_samples(path, self.original, job.limits, dropped, job.spec.rename) if path else []

    def open(self, model: Model | Path, name: str) -> Runner:
        """Opens a session on one thread, with the runtime's optimizations on. `name` is used in messages."""
        if isinstance(model, Path):
            return self._runner(model, name)
        folder = scratch_folder(self.scratch)
        try:
            return self._runner(save_linked(model, Path(folder.name)), name, folder)
        except StoppedError:
            raise
        except RunError:  # the runtime does not take external data everywhere
            folder = scratch_folder(self.scratch)
            return self._runner(save_model(model, Path(folder.name))[0], name, folder)

    def open_original(self) -> Runner:
        return self.open(self.original, "the original")

    def generate_feeds(self, original: Runner, count: int) -> list[Values]:
        """Returns up to `count` feeds that the original accepts, at the spec's `sample_shapes`."""
        finder = CaseFinder(self.original, original, self._job.spec.sample_shapes, self._job.limits)
        if not finder.add_first():
            raise RunError(f"it rejects generated inputs, so give sample_shapes or upload samples: {finder.error}")
        feeds = [finder.cases[0].feed]
        for feed in islice(finder.further_feeds(), count - 1):
            with suppress(RunError):
                original.time(feed, 1)
                feeds.append(feed)
        return feeds

    def _runner(self, path: Path, name: str, folder: TemporaryDirectory[str] | None = None) -> Runner:
        release_freed_memory()  # building a model frees arrays as large as its weights
        limits = self._job.spec.verify or VerifySpec()
        return Runner(path, limits.run_seconds, AS_DEPLOYED, memory_mb=limits.run_memory_mb, name=name, keep=folder)


def benchmark(before: Runner, after: Runner, feeds: Sequence[Values]) -> BenchmarkReport:
    """Times two of a testbed's sessions in turns."""
    found, shapes = compare_speed(before, after, feeds), [feed_shapes(feed) for feed in feeds]
    return BenchmarkReport(
        before_ms=round(found.before_ms, 5),
        after_ms=round(found.after_ms, 5),
        time_ratio=round(found.ratio, 4),
        noise=round(found.noise, 4),
        change="faster" if found.is_faster else "slower" if found.is_slower else "none",
        rounds=found.rounds,
        cpu=cpu_name(),
        runtime=subprocess_version(),
        input_shapes=[shape for place, shape in enumerate(shapes) if shape not in shapes[:place]],
    )
