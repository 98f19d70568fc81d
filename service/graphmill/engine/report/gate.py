"""The `gate` section."""

from collections.abc import Iterator
from typing import Literal

from graphmill.engine.report.accuracy import Interval
from graphmill.engine.report.base import ReportModel
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.report.comparison import Comparison
from graphmill.engine.report.text import byte_size

CheckName = Literal["time", "size", "memory", "metric", "outputs"]


class GateCheck(ReportModel):
    """One limit, and what was measured for it."""

    name: CheckName
    model: str | None = None
    """In a folder, the model's path."""
    passed: bool
    """False if the whole interval of `figure` is past the limit, or if nothing could be measured."""
    within_noise: bool = False
    """Whether the interval still held the limit when measuring ended. Such a check passes."""
    baseline: float | None = None
    result: float | None = None
    unit: str | None = None
    """`ms`, `bytes`, or the metric's name."""
    figure: Interval | None = None
    """The result's value divided by the baseline's or, for a metric, the baseline's less the result's."""
    reason: str | None = None
    """Why nothing could be measured, or how the outputs differ."""

    @property
    def title(self) -> str:
        return f"{self.name} of {self.model}" if self.model else self.name

    @property
    def verdict(self) -> str:
        return "passed, within the noise" if self.within_noise else "passed" if self.passed else "failed"

    def text(self) -> str:
        if self.figure is None or self.baseline is None or self.result is None:
            return self.reason or "they agree"
        if self.name == "metric":
            return f"{self.unit} {self.baseline:.4g} to {self.result:.4g}, a drop of {self.figure.text()}"
        show = byte_size if self.unit == "bytes" else "{:.4g} ms".format
        exact = f"{self.figure.mean:.3f} (limit {self.figure.limit:g})"
        ratio = exact if self.name == "size" else self.figure.text(".3f")
        return f"{show(self.baseline)} to {show(self.result)}, a ratio of {ratio}"


class GateReport(ReportModel):
    """Whether the result keeps its limits over the baseline."""

    passed: bool
    checks: list[GateCheck]
    timing: BenchmarkReport | None = None
    """Where and on what the time was measured. `before_ms` is the baseline's."""
    comparison: Comparison | None = None
    """What `graphmill compare` would say of the baseline and the result."""

    def notes(self) -> Iterator[tuple[str, str]]:
        where = f", in {self.timing.runtime} on {self.timing.cpu}" if self.timing else ""
        yield "Gate", ("passed" if self.passed else "failed") + where
        yield from (("Check", f"{check.title} {check.verdict}: {check.text()}") for check in self.checks)
