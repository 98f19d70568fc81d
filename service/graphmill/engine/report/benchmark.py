"""The `benchmark` section."""

from typing import Literal

from graphmill.engine.report.base import ReportModel


class BenchmarkReport(ReportModel):
    """The times of the original and of the result in the target's runtime, with its default options."""

    before_ms: float
    after_ms: float
    time_ratio: float
    """The result's time divided by the original's: the median over the rounds."""
    noise: float
    """The half-width of a 95% interval around `time_ratio`."""
    change: Literal["faster", "slower", "none"]
    """A ratio that is within its noise of 1 counts as no change."""
    rounds: int
    """How often each model was timed."""
    cpu: str
    """The hardware that the runtime ran on."""
    runtime: str
    """The name and the version of the runtime, such as `onnxruntime 1.32.0`."""
    threads: int = 1
    input_shapes: list[dict[str, list[int]]]
    """The distinct shapes of the inputs that the rounds used in turn."""

    def text(self) -> str:
        change = "no change" if self.change == "none" else self.change
        times = f"{self.before_ms:.4g} ms to {self.after_ms:.4g} ms"
        where = f"in {self.runtime} on {self.cpu}" + (f" with {self.threads} threads" if self.threads > 1 else "")
        return f"{change}: {times}, a ratio of {self.time_ratio:.2f} +/- {self.noise:.2f}, {where}"
