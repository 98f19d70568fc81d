"""Runs and times a job's models in its target's runtime as they would be deployed, and provides inputs for them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from graphmill.engine.formats import load_input
from graphmill.engine.ir import Model
from graphmill.engine.job import Job
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.rewrite.interface import apply_interface
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.job_runtime import JobRuntime, job_runtime
from graphmill.engine.runtime.protocol import ONE_THREAD, Capability
from graphmill.engine.runtime.runner import Runner, Values
from graphmill.engine.runtime.speed import compare_speed
from graphmill.engine.targets.catalog import target_runtime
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

    @cached_property
    def runtime(self) -> JobRuntime:
        return target_runtime(self._job, Capability.RUN | Capability.TIME)

    def open(self, model: Model | Path, name: str, needs: Capability = Capability.NONE) -> Runner:
        """Opens a session on one thread. The reference runtime stands in if the target's lacks what it `needs`."""
        return (self.runtime if self.runtime.can(needs) else job_runtime(self._job)).open(model, name, ONE_THREAD)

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


def benchmark(runtime: JobRuntime, before: Runner, after: Runner, feeds: Sequence[Values]) -> BenchmarkReport:
    """Times two of a runtime's sessions in turns."""
    found, shapes = compare_speed(before, after, feeds), [feed_shapes(feed) for feed in feeds]
    return BenchmarkReport(
        before_ms=round(found.before_ms, 5),
        after_ms=round(found.after_ms, 5),
        time_ratio=round(found.ratio, 4),
        noise=round(found.noise, 4),
        change="faster" if found.is_faster else "slower" if found.is_slower else "none",
        rounds=found.rounds,
        cpu=runtime.description.device,
        runtime=str(runtime.description),
        input_shapes=[shape for place, shape in enumerate(shapes) if shape not in shapes[:place]],
    )
