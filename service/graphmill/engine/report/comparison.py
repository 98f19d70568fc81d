"""What `graphmill compare` says about two models."""

from typing import Literal

from graphmill.engine.report.accuracy import AccuracyReport
from graphmill.engine.report.base import ReportModel
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.report.text import printable, table


class TensorComparison(ReportModel):
    """How far a tensor of the second model is from the first model's."""

    name: str
    agrees: bool
    """Whether the tensors differ by no more than rounding, or than the tolerance if one was given."""
    max_error: float | None
    """The largest absolute difference in any run. Null if the shapes differ, or a NaN or infinity is misplaced."""
    cosine: float | None
    """The lowest cosine of the flattened tensors in any run. Null if it is not defined."""


class Divergence(TensorComparison):
    """The first tensor that differs and whose difference reaches an output."""

    node: str
    """The node that computes it in the first model."""
    op: str


class Comparison(ReportModel):
    """Whether two models compute the same outputs."""

    status: Literal["passed", "failed", "inconclusive", "skipped"]
    reason: str | None = None
    outputs: list[TensorComparison] = []
    first_divergence: Divergence | None = None
    accuracy: AccuracyReport | None = None
    """With a budget, this takes the place of `outputs` and `runs`."""
    benchmark: BenchmarkReport | None = None
    runs: list[dict[str, list[int]]] = []
    """The input shapes of each run, samples first."""
    notes: list[str] = []
    """How differing inputs and outputs were paired, and what the runs left untested."""

    def __str__(self) -> str:
        return "\n".join(self.lines())

    def lines(self, width: int | None = None) -> list[str]:
        verdict = f"Comparison {self.status}" + (f": {self.reason}" if self.reason else "")
        rows = [(found.name, *_figures(found), "yes" if found.agrees else "no") for found in self.outputs]
        figures = table([("Output", "Largest error", "Cosine", "Agrees"), *rows], numbers=3) if rows else []
        notes = [*(self.accuracy.notes() if self.accuracy else ()), *(("Note", note) for note in self.notes)]
        if self.benchmark:
            notes.append(("Speed", self.benchmark.text()))
        if first := self.first_divergence:
            where = f"{first.name}, from node {first.node} ({first.op})"
            notes.insert(0, ("They part at", "{}: largest error {}, cosine {}".format(where, *_figures(first))))
        if self.runs:
            notes.append(("Runs", str(len(self.runs))))
        return [printable(verdict), *figures, *table(notes, width=width)]


def _figures(found: TensorComparison) -> tuple[str, str]:
    error, cosine = found.max_error, found.cosine
    return "-" if error is None else f"{error:.3g}", "-" if cosine is None else f"{cosine:.6f}"
