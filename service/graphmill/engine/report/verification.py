"""The `verification` section."""

from typing import Literal

from graphmill.engine.report.base import ReportModel


class VerificationReport(ReportModel):
    """Whether the result was shown to agree with the original. A result that disagrees is never returned."""

    status: Literal["passed", "inconclusive", "skipped"]
    reason: str | None = None
