"""Turns what the report's sections record into warnings, so that a user finds all doubts in one list."""

from collections.abc import Iterator

from graphmill.engine.job import Job
from graphmill.engine.report import Report
from graphmill.engine.report.warnings import JobWarning, listed
from graphmill.engine.stages.base import Results


def caveats(job: Job, results: Results) -> Iterator[JobWarning]:
    report = results.report
    yield from _about_rules(report)
    if branches := report.verification.untaken_branches:
        yield JobWarning(code="untaken_branch", message=f"no input reached {listed(branches)}, which is unchecked")
    if job.spec.verify:
        yield from (JobWarning(code="step_skipped", message=message) for message in _skipped_steps(report))


def _about_rules(report: Report) -> Iterator[JobWarning]:
    for entry in report.verification.rolled_back:
        yield JobWarning(code="rule_rolled_back", message=f"the rule {entry.rule} was left out: {entry.reason}")
    if report.optimize:
        for rule, error in report.optimize.failed_rules.items():
            yield JobWarning(code="rule_failed", message=f"the rule {rule} failed, and its change was undone: {error}")
        if looping := report.optimize.looping_rules:
            yield JobWarning(code="rule_looped", message=f"{listed(looping)} kept rewriting, and had to be stopped")


def _skipped_steps(report: Report) -> Iterator[str]:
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
