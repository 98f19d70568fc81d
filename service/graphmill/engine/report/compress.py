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
    """`float32`, or one of the forms in the docs, such as `int8_static`."""
    evened: bool = False
    """Whether the layer's input channels were rescaled, so that none dominates the range."""
    bias_corrected: bool = False
    error: float
    """An estimate of the cosine that this layer's form costs."""
    saved_bytes: int
    saved_ms: float | None = None
    """The time gained on the layer alone, without conversions between neighbours. Only the goal `speed` measures it."""
    reason: str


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
