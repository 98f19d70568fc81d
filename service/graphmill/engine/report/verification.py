"""The `verification` and `state` sections."""

from typing import Literal

from graphmill.engine.report.base import ReportModel


class RolledBack(ReportModel):
    """A rule that made the result disagree with the original, so the job was done again without it."""

    rule: str
    reason: str


class VerificationReport(ReportModel):
    """Whether the result was shown to agree with the original. A result that disagrees is never returned."""

    status: Literal["passed", "inconclusive", "skipped"]
    reason: str | None = None
    runs: list[dict[str, list[int]]] = []
    """The input shapes of each run that was compared, uploaded samples first."""
    samples: int = 0
    """How many of the runs were on uploaded samples."""
    max_error: float | None = None
    """The largest absolute difference between outputs of one shape."""
    sensitivity: float | None = None
    """How far rounding alone moves the original's outputs, as a share of their range. Set only if outputs differ."""
    intermediates: int = 0
    """The number of intermediate tensors that were compared because the outputs alone were not conclusive."""
    untaken_branches: list[str] = []
    """Branches of the main graph's If nodes that no input reached, as `node/then_branch`."""
    rolled_back: list[RolledBack] = []


class Race(ReportModel):
    """A write and another access to one variable, neither of which waits for the other."""

    variable: str
    write: str
    """The node that writes."""
    other: str
    kind: Literal["read", "write"]
    """What the other node does."""


class StateReport(ReportModel):
    """The number of variables in a result that is not ONNX, and the accesses to them that have no fixed order."""

    variables: int
    races: list[Race]
    complete: bool
    """False if there may be more races than are listed."""
