"""The `warnings` of a report."""

from graphmill.engine.report.base import ReportModel


class JobWarning(ReportModel):
    """Something that a user must know in order to trust a verdict or a figure."""

    code: str
    """A stable name for the kind of warning. The docs list the codes."""
    message: str
    """What happened and, where possible, what the user can do about it."""
