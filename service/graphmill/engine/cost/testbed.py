"""Runs and times a job's models in its target's runtime as they would be deployed."""

from collections.abc import Callable, Sequence
from pathlib import Path

from graphmill.engine.ir import Model
from graphmill.engine.ir.copying import copy_model
from graphmill.engine.job import Job
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.runtime.errors import RunError
from graphmill.engine.runtime.protocol import ONE_THREAD, Capability, Settings, Values
from graphmill.engine.runtime.real_float16 import computes_in_float16, round_to_float16
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.runtime.speed import compare_speed
from graphmill.engine.targets.catalog import named_runtime, target_runtime
from graphmill.engine.workload.feeds import feed_shapes


class Testbed:
    """ONNX Runtime's CPU provider stands in for a runtime that is absent, or has no device. It then gives no times."""

    def __init__(self, job: Job) -> None:
        self.runtime = target_runtime(job, Capability.RUN | Capability.TIME)
        self.settings = Settings(threads=job.spec.timed_threads)
        self.why_no_times: str | None = None
        if (named := named_runtime(job)) and not named.can(Capability.RUN | Capability.TIME):
            self.why_no_times = named.absence or f"{named.description} has {named.description.device} here"

    def require_times(self) -> None:
        if self.why_no_times:
            raise RunError(self.why_no_times)

    def open(self, model: Model | Path, name: str, settings: Settings | None = None) -> Runner:
        return self.runtime.open(model, name, settings or self.settings)

    def open_to_judge(
        self, model: Model, name: str, saved: Path | None = None, settings: Settings = ONE_THREAD
    ) -> Runner:
        """Opens a model, or its `saved` file, so that its float16 ops really round, which a CPU may hide."""
        if computes_in_float16(model):
            round_to_float16(model := copy_model(model))
            saved = None
        return self.open(saved or model, name, settings)

    def time(
        self,
        before: Runner,
        after: Runner,
        feeds: Sequence[Values],
        convert: Callable[[Values], Values] = dict,
        seconds: float = 2,
    ) -> BenchmarkReport:
        """Times two sessions in turns, for about `seconds`. The feeds are `convert`ed for the second."""
        found, shapes = compare_speed(before, after, feeds, convert, seconds), [feed_shapes(feed) for feed in feeds]
        return BenchmarkReport(
            before_ms=round(found.before_ms, 5),
            after_ms=round(found.after_ms, 5),
            time_ratio=round(found.ratio, 4),
            noise=round(found.noise, 4),
            change="faster" if found.is_faster else "slower" if found.is_slower else "none",
            rounds=found.rounds,
            cpu=self.runtime.description.device,
            runtime=str(self.runtime.description),
            threads=self.settings.threads,
            input_shapes=[shape for place, shape in enumerate(shapes) if shape not in shapes[:place]],
        )
