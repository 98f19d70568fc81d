"""The `warnings` of a report."""

from collections.abc import Sequence

from graphmill.engine.report.base import ReportModel

MACHINE_CODES = frozenset({"out_of_memory", "runtime_crashed", "runtime_timeout"})
"""The codes that mean that the same job could end differently on another machine, or with other limits."""
_MOST_LISTED = 6


class JobWarning(ReportModel):
    """Something that a user must know in order to trust a verdict or a figure."""

    code: str
    """A stable name for the kind of warning. The docs list the codes."""
    message: str
    """What happened and, where possible, what the user can do about it."""


def listed(items: Sequence[str]) -> str:
    """Joins the first few items for a message, and counts the others."""
    more = f" and {len(items) - _MOST_LISTED:,} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more
