"""The `state` section."""

from typing import Literal

from graphmill.engine.report.base import ReportModel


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
