"""The `compress` section."""

from collections.abc import Iterator
from typing import Literal

from graphmill.engine.report.accuracy import AccuracyReport, Interval
from graphmill.engine.report.base import ReportModel
from graphmill.engine.report.benchmark import BenchmarkReport
from graphmill.engine.report.target import Requirements


class LayerReport(ReportModel):
    """One weight, and the form that it was given."""

    weight: str
    nodes: list[str]
    """The nodes that read the weight before it is compressed."""
    op: str
    form: str
    """The weight's own float type, or one of the forms in the docs, such as `int8_static`."""
    evened: bool = False
    """Whether the layer's input channels were rescaled, so that none dominates the range."""
    rotated: bool = False
    """Whether blocks of those channels were then rotated, which spreads each outlier over its block."""
    bias_corrected: bool = False
    compensated: bool = False
    """Whether each weight's rounding error was made up for in others, as in GPTQ."""
    error: float
    """An estimate of the cosine that this layer's form costs."""
    budget_share: float | None = None
    """An estimate of the share of the budget that this layer's form uses."""
    saved_bytes: int
    saved_ms: float | None = None
    """The time gained on the layer alone, without conversions between neighbours. Only the goal `speed` measures it."""
    reason: str


class AlternativeReport(AccuracyReport):
    """Another model from the same measurements. It is judged against the job's budget, which it may miss."""

    file: str
    forms: dict[str, int]
    """The number of layers in each form."""
    size_ratio: float
    time_ratio: float | None = None
    timing: BenchmarkReport | None = None
    opset: int | None = None
    requires: Requirements | None = None
    """It may need a newer runtime than the result does, or vendor ops."""


class TextPair(ReportModel):
    """What the original and the result write after one held-out prompt, if each always takes its likeliest token."""

    prompt: str
    original: str
    result: str


class GenerationReport(ReportModel):
    """How the models of a folder do together, at each step of the texts that the originals write."""

    models: list[str]
    """The files that share the budget, and that have the same forms for the same weights."""
    tokens: int
    """The number of steps that were judged."""
    kl: Interval | None
    same_tokens: Interval | None
    """The share of steps at which the likeliest token is the original's."""
    same_texts: float | None
    """The share of texts in which every token is."""
    examples: list[TextPair]

    def notes(self) -> Iterator[tuple[str, str]]:
        if self.same_tokens and self.same_texts is not None:
            yield (
                "Generation",
                f"{self.same_tokens.mean:.1%} of the tokens and {self.same_texts:.0%} of the texts are the same",
            )
        for pair in self.examples:
            yield "Example", f"{pair.prompt[-200:]!r}"
            yield from (
                [("  Both", repr(pair.result))]
                if pair.result == pair.original
                else [("  Original", repr(pair.original)), ("  Result", repr(pair.result))]
            )


class CompressReport(AccuracyReport):
    """The accuracy figures compare the returned file with the original, on samples that the search never saw."""

    status: Literal["compressed", "unchanged"]
    reason: str | None = None
    """Why the model is unchanged."""
    goal: Literal["speed", "size"]
    size_ratio: float
    """The bytes of the returned files divided by those of the original's."""
    time_ratio: float | None = None
    """The returned model's time divided by the original's. `timing` has the details. Null without the device."""
    timing: BenchmarkReport | None = None
    prompt_timings: list[BenchmarkReport] = []
    """For a decoder, whose `timing` is that of the next token: the times of a typical prompt, and of a long one."""
    generation: GenerationReport | None = None
    search_samples: int = 0
    candidates_judged: int = 0
    """It is above 1 if a candidate missed the budget on the held-out samples, and a safer one was tried."""
    opset: int
    layers: list[LayerReport] = []
    small_layers: int = 0
    """The number of weights that stay float because they have under 128 numbers. `layers` does not list them."""
    frozen_inputs: list[str] = []
    """The weights that were also inputs, and that are constants now."""
    alternatives: list[AlternativeReport] = []
    """From the most accurate to the least."""
