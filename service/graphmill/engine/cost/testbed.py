"""Runs and times a job's models in its target's runtime as they would be deployed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from graphmill.engine.ir import Model
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.runtime.job_runtime import JobRuntime, job_runtime
from graphmill.engine.runtime.protocol import ONE_THREAD, Capability
from graphmill.engine.runtime.runner import Runner, Values
from graphmill.engine.runtime.speed import compare_speed
from graphmill.engine.targets.catalog import target_runtime
from graphmill.engine.workload.feeds import feed_shapes
from graphmill.engine.workload.workload import Workload


class Testbed:
    def __init__(self, workload: Workload) -> None:
        self._job, self.scratch, self.original = workload.job, workload.job.scratch, workload.model

    @cached_property
    def runtime(self) -> JobRuntime:
        return target_runtime(self._job, Capability.RUN | Capability.TIME)

    def open(self, model: Model | Path, name: str, needs: Capability = Capability.NONE) -> Runner:
        """Opens a session on one thread. The reference runtime stands in if the target's lacks what it `needs`."""
        return (self.runtime if self.runtime.can(needs) else job_runtime(self._job)).open(model, name, ONE_THREAD)

    def open_original(self) -> Runner:
        return self.open(self.original, "the original")


def benchmark(
    runtime: JobRuntime,
    before: Runner,
    after: Runner,
    feeds: Sequence[Values],
    convert: Callable[[Values], Values] = dict,
) -> BenchmarkReport:
    """Times two of a runtime's sessions in turns. The feeds are `convert`ed for the second."""
    found, shapes = compare_speed(before, after, feeds, convert), [feed_shapes(feed) for feed in feeds]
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
