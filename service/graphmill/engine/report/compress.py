"""The `compress` section."""

from typing import Literal

from graphmill.engine.report.accuracy import AccuracyReport
from graphmill.engine.report.base import ReportModel
from graphmill.engine.report.benchmark import BenchmarkReport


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
    time_ratio: float
    timing: BenchmarkReport


class CompressReport(AccuracyReport):
    """The accuracy figures compare the returned file with the original, on samples that the search never saw."""

    status: Literal["compressed", "unchanged"]
    reason: str | None = None
    """Why the model is unchanged."""
    goal: Literal["speed", "size"]
    size_ratio: float
    """The bytes of the returned files divided by those of the original's."""
    time_ratio: float | None = None
    """The returned model's time divided by the original's. `timing` has the details."""
    timing: BenchmarkReport | None = None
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
