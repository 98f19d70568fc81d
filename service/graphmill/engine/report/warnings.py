"""The `warnings` of a report."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from graphmill.engine.report.base import ReportModel

if TYPE_CHECKING:
    from graphmill.engine.report import Report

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


def warnings_of_sections(report: "Report", *, verified: bool) -> Iterator[JobWarning]:
    """Yields a warning for each doubt that a section records, so that a user finds them all in one list."""
    for entry in report.verification.rolled_back:
        yield JobWarning(code="rule_rolled_back", message=f"the rule {entry.rule} was left out: {entry.reason}")
    if report.optimize:
        for rule, error in report.optimize.failed_rules.items():
            yield JobWarning(code="rule_failed", message=f"the rule {rule} failed, and its change was undone: {error}")
        if looping := report.optimize.looping_rules:
            yield JobWarning(code="rule_looped", message=f"{listed(looping)} kept rewriting, and had to be stopped")
    if branches := report.verification.untaken_branches:
        yield JobWarning(code="untaken_branch", message=f"no input reached {listed(branches)}, which is unchecked")
    if verified:
        yield from (JobWarning(code="step_skipped", message=message) for message in _skipped_steps(report))


def _skipped_steps(report: "Report") -> Iterator[str]:
    if report.verification.status == "skipped":
        yield f"the result was not verified: {report.verification.reason}"
        return
    if report.partition and (parts := report.partition.verification) and parts.status != "passed":
        yield f"the parts could not be confirmed: {parts.reason}"
    streams = report.streams
    if streams and (trial := streams.ort_streams):
        if trial.status == "one_stream":
            yield f"ort_streams.json has one stream only: {trial.reason}"
        elif trial.status == "skipped" and len({assignment.stream for assignment in streams.assignments}) > 1:
            yield f"ort_streams.json was not tried: {trial.reason}"
