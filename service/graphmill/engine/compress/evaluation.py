"""The samples, sessions and judges with which one job measures its candidates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from graphmill.engine.accuracy.judge import Judge
from graphmill.engine.compress.observer import Observer
from graphmill.engine.cost.flops import graph_stats
from graphmill.engine.cost.testbed import Testbed
from graphmill.engine.ir import Array, Model, Value
from graphmill.engine.job import Job
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.report.warnings import JobWarning
from graphmill.engine.rules.lower.narrowing_groups import runnable
from graphmill.engine.runtime.job_runtime import job_runtime
from graphmill.engine.runtime.protocol import DEFAULT, Settings, Values
from graphmill.engine.runtime.runner import Runner
from graphmill.engine.workload.workload import Workload, samples_beside

_ENOUGH_SAMPLES, _EQUALIZING_SAMPLES = 32, 64
_SEARCH_FLOPS, _SEARCH_SAMPLES = 4e11, (96, 512)
_JUDGING_FLOPS, _JUDGED_SAMPLES = 8e11, (128, 2048)
"""A small model gets more samples, within these bounds. Counting FLOPs keeps the result the same on any machine."""
_TIMING_SECONDS = 0.7


class Evaluation:
    """The search's samples are split again. Weights are fitted to the first half, and plans are tried on the second."""

    def __init__(self, job: Job, workload: Workload) -> None:
        assert job.spec.compress is not None
        self.job, self.spec, self._workload = job, job.spec.compress, workload
        self.testbed = Testbed(job)
        self.has_times = self.testbed.why_no_times is None
        original = self._open_original()
        self._split = split = workload.split(original)
        shapes = {name: list(array.shape) for name, array in split.search[0].feed.items() if hasattr(array, "shape")}
        self.flops = max(graph_stats(workload.model, shapes).flops, 1)
        """About what one run of a sample takes."""
        self.search = split.search[: _within(_SEARCH_FLOPS / self.flops, _SEARCH_SAMPLES)]
        # A figure that moves in steps, such as accuracy, takes far more samples to show.
        has_steps = self.spec.min_top1 or self.spec.metric or job.metric
        self.held_out = split.held_out[: None if has_steps else _within(_JUDGING_FLOPS / self.flops, _JUDGED_SAMPLES)]
        self.timed, self.has_samples = split.timed.feeds(), split.can_calibrate
        self.prompts = split.prompts.feeds() if self.has_times else []
        self.fitting = len(self.search) // 2 if self.has_samples and len(self.search) >= 8 else 0
        self.trial_judge = Judge(workload, original, self.search[self.fitting :], self.spec)
        self.final_judge = Judge(workload, original, self.held_out, self.spec, like=self.trial_judge)
        self.rerun = self.trial_judge.score(original, most=2)
        """The original against itself."""
        self._shown = ""

    def hold_out(self, count: int) -> None:
        """Judges on this many samples from now on, as far as the user gave more than are judged so far."""
        if len(more := self._split.held_out[:count]) > len(self.held_out):
            self.held_out = more
            self.final_judge = Judge(self._workload, self._open_original(), more, self.spec, like=self.trial_judge)

    def _open_original(self) -> Runner:
        return job_runtime(self.job).open(runnable(self._workload.model), "the original")

    def open(self, model: Model, saved: Path | None = None) -> Runner:
        """Opens a model, or its `saved` file, in order to time it."""
        wide = runnable(model)
        return self.testbed.open(saved if saved and wide is model else wide, "a candidate")

    def open_to_judge(self, model: Model, saved: Path | None = None, settings: Settings = DEFAULT) -> Runner:
        """A CPU that stands in for a device computes what the nodes say, and not with integer kernels of its own."""
        wide, settings = runnable(model), replace(settings, optimized=settings.optimized and self.has_times)
        return self.testbed.open_to_judge(wide, "a candidate", saved if wide is model else None, settings)

    def observe(self, model: Model, values: Sequence[Value]) -> Iterator[dict[Value, Array]]:
        """Yields some of a model's tensors on each of the samples that weights may be fitted to."""
        observer = Observer(model, (), values, (), job_runtime(self.job))
        return (observer.observe(sample.feed) for sample in self.search[: self.fitting or None][:_EQUALIZING_SAMPLES])

    def time(self, before: Runner, after: Runner, feeds: Sequence[Values] = ()) -> BenchmarkReport:
        return self.testbed.time(before, after, feeds or self.timed, seconds=_TIMING_SECONDS)

    @property
    def samples_not_judged(self) -> int:
        return samples_beside(len(self.held_out))

    def show_progress(self, doing: str, share: float = 0) -> None:
        text = f"compress: {doing}" + (f" {int(share * 10) * 10}%" if share >= 0.1 else "")
        if text != self._shown and self.job.progress is not None:
            self.job.progress(text)
        self._shown = text

    def warnings(self) -> Iterator[JobWarning]:
        count = sum(len(part) for part in (self._split.search, self._split.held_out) if part.origin == "user")
        if not count:
            message = (
                "There were no samples, so accuracy and time were judged on generated inputs, which may be unlike "
                f"yours. Only weights of 8 or 16 bits were used. Upload {_ENOUGH_SAMPLES} or more real inputs."
            )
            yield JobWarning(code="compressed_without_samples", message=message)
        elif count < _ENOUGH_SAMPLES:
            message = (
                f"The number of distinct samples is {count}, so ranges may be too narrow and the accuracy figures are "
                f"rough. Upload {_ENOUGH_SAMPLES} or more. A batch is one sample unless its rows prove independent."
            )
            yield JobWarning(code="few_samples", message=message)
        if not self.has_times:
            chosen = " The forms are those that the device is known to run fast." * (self.spec.goal == "speed")
            yield JobWarning(code="not_timed", message=f"Nothing was timed: {self.testbed.why_no_times}.{chosen}")
        elif self._split.timed.origin == "next_token":
            message = "The samples are prompts with an empty cache, so `time_ratio` is that of the token after them."
            yield JobWarning(code="timed_on_next_token", message=message)


def _within(count: float, bounds: tuple[int, int]) -> int:
    return min(max(int(count), bounds[0]), bounds[1])
