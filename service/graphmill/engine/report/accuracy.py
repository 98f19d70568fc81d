"""How close a lossy model is to its original. `compress` and `graphmill compare` both report this."""

from collections.abc import Iterator
from typing import Literal

from graphmill.engine.report.base import ReportModel

_TITLES = {"kl": "KL", "score_error": "score error", "cosine": "cosine", "scale_error": "scale error", "top1": "top-1"}
_MOST_OUTPUTS = 6


class Interval(ReportModel):
    """A mean over the samples, and the range in which the mean over all such inputs lies."""

    mean: float
    low: float
    high: float
    limit: float | None = None
    """The budget for this figure. Null if it is only reported."""

    def text(self, digits: str = ".2g") -> str:
        limit = "" if self.limit is None else f", limit {self.limit:.6g}"
        return f"{self.mean:{digits}} ({self.low:{digits}} to {self.high:{digits}}{limit})"


class OutputReport(ReportModel):
    """What an output was taken for, and its figures. Those that mean nothing for its kind are null."""

    name: str | None = None
    """For a part of an output, its slice, such as `output0[:, 4:84]`."""
    kind: Literal["logits", "probabilities", "scores", "values", "labels", "parts", "ignore"]
    reason: str
    """Why the output was taken for this kind."""
    kl: Interval | None = None
    """The Kullback-Leibler divergence from the original's distribution, in nats."""
    score_error: Interval | None = None
    """The root mean square change of the scores that either model puts above 0.1."""
    cosine: Interval | None = None
    """The cosine with the original's values, once their shared offset is removed."""
    scale_error: Interval | None = None
    """The relative change of the values' length."""
    top1: Interval | None = None
    """The share of positions whose best class is unchanged."""
    parts: list["OutputReport"] = []
    """The parts of an output that is joined from unlike ones. Each is judged by itself."""

    def text(self) -> str:
        figures: dict[str, Interval] = {key: getattr(self, key) for key in _TITLES if getattr(self, key)}
        digits = {"cosine": ".4f", "top1": ".3f"}
        return ", ".join(f"{_TITLES[key]} {found.text(digits.get(key, '.2g'))}" for key, found in figures.items())


class MetricReport(ReportModel):
    """The user's own metric."""

    name: str
    original: float
    result: float
    drop: Interval
    """The original's figure less the result's."""


class OutputEntry(ReportModel):
    """One number of an output."""

    name: str
    """A class, such as `class 281`, or an element's indices, such as `[0, 17]`."""
    value: float | str
    """It is text unless it is a finite float."""


class ChangedSample(ReportModel):
    """What both models answer on one sample: their likeliest classes, or else the elements that differ most."""

    sample: str
    """Its name, such as `row 17`."""
    label: str | None = None
    output: str
    figure: str
    """The figure of which it uses most, such as `kl` or `cosine`."""
    value: float
    """That figure on this sample alone."""
    position: int | None = None
    """If the output has classes at several positions, the one that is shown. Padding is not counted."""
    are_probabilities: bool = False
    original: list[OutputEntry]
    result: list[OutputEntry]


class AccuracyReport(ReportModel):
    """Figures that compare a lossy model with its original."""

    budget_shown: bool = False
    """Whether the bad end of every interval keeps its limit, on the user's samples."""
    budget_kept: bool | None = None
    """Whether every mean keeps its limit."""
    judged_on: Literal["samples", "generated inputs"] | None = None
    judged_samples: int = 0
    samples_needed: int | None = None
    """If the budget is kept but not shown: about how many samples in all would show it."""
    outputs: dict[str, OutputReport] = {}
    metric: MetricReport | None = None
    changed_samples: list[ChangedSample] = []
    """The five judged samples that changed most. Those with another best class come first."""
    cosine: float | None = None
    """The lowest of the `output_cosines`."""
    worst_cosine: float | None = None
    """The lowest cosine of any output on any one sample."""
    output_cosines: dict[str, float] = {}
    """For each float output, its mean cosine over the samples, with its offset."""
    top1: float | None = None
    """The share of unchanged best classes, in the first output that has classes."""

    def verdict(self) -> str:
        """Returns whether the budget is shown, and if not, what would show it."""
        samples = f"{self.judged_samples:,} sample{'s' * (self.judged_samples != 1)}"
        if self.budget_shown:
            return f"shown on {samples}"
        if self.judged_on != "samples":
            return f"not shown: it was judged on {self.judged_samples} generated inputs, so give samples"
        if self.budget_kept is False:
            return f"missed on {samples}"
        advice = "give a limit that applies, and samples on which each can be measured, such as some with objects"
        if self.samples_needed:
            advice = f"about {self.samples_needed:,} samples in all would show it"
        return f"kept on {samples}, but not shown; {advice}"

    def notes(self) -> Iterator[tuple[str, str]]:
        """Yields the lines of a summary. Outputs with the same figures, such as those of a cache, share a line."""
        lines: dict[str, list[str]] = {}
        for name, output in self.outputs.items():
            for part in output.parts or [output]:
                if text := part.text():
                    lines.setdefault(f"as {part.kind}: {text}", []).append(part.name or name)
        for text, names in list(lines.items())[:_MOST_OUTPUTS]:
            yield "Accuracy", f"{names[0]}{f' and {len(names) - 1} more' if names[1:] else ''}, {text}"
        if len(lines) > _MOST_OUTPUTS:
            yield "Accuracy", f"{len(lines) - _MOST_OUTPUTS} more are in the report"
        if not lines and self.cosine is not None:
            yield "Accuracy", f"cosine {self.cosine:.4f}"
        if own := self.metric:
            yield "Accuracy", f"{own.name} {own.original:.4g} to {own.result:.4g}, a drop of {own.drop.text()}"
        yield "Budget", self.verdict()
