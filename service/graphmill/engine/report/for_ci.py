"""Writes the outcome of jobs for a build system: Markdown for a pull request, and JUnit XML."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graphmill.engine.report import Report
from graphmill.engine.report.text import printable

_MOST_WARNINGS, _LONGEST_TEXT = 5, 400


class Outcome(NamedTuple):
    name: str
    report: Report | None
    error: str | None = None
    """Why the job failed, or why its result is not accepted."""


class _Row(NamedTuple):
    title: str
    verdict: str
    figures: str
    fails: bool = False
    """Whether it fails the command."""


def markdown(outcomes: Sequence[Outcome]) -> str:
    lines = []
    for outcome in outcomes:
        rows = list(_rows(outcome))
        lines += [f"### {_code(outcome.name)}: {'failed' if any(row.fails for row in rows) else 'passed'}", ""]
        lines += ["| Check | Verdict | Figures |", "|---|---|---|"]
        for row in rows:
            cells = _code(row.title), f"**{row.verdict}**" if row.fails else row.verdict, _code(row.figures)
            lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")
        warnings = outcome.report.warnings if outcome.report else []
        lines += ["", *(f"- Warning: {_code(warning.message)}" for warning in warnings[:_MOST_WARNINGS])]
        lines += [f"- {len(warnings) - _MOST_WARNINGS} more are in the report"] * (len(warnings) > _MOST_WARNINGS)
        lines += [""] * bool(warnings)
    return "\n".join(lines)


def junit(outcomes: Sequence[Outcome]) -> str:
    """A test fails only for what also fails the command. One that is neither passed nor failed counts as skipped."""
    from xml.etree import ElementTree  # not at the top, since every `run` imports this module

    root = ElementTree.Element("testsuites", name="graphmill")
    for outcome in outcomes:
        name, rows = printable(outcome.name), list(_rows(outcome))
        suite = ElementTree.SubElement(root, "testsuite", name=name, tests=str(len(rows)), errors="0")
        suite.set("time", f"{sum(outcome.report.seconds.values()) if outcome.report else 0:.3f}")
        for row in rows:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(row.title))
            if row.fails or not row.verdict.startswith(("passed", "measured")):
                message = printable(f"{row.verdict}: {row.figures}")
                ElementTree.SubElement(case, "failure" if row.fails else "skipped", message=message)
            ElementTree.SubElement(case, "system-out").text = printable(row.figures)
        suite.set("failures", str(len(suite.findall("*/failure"))))
        suite.set("skipped", str(len(suite.findall("*/skipped"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _rows(outcome: Outcome) -> Iterator[_Row]:
    if outcome.error:
        yield _Row("job", "failed", outcome.error, fails=True)
    if (report := outcome.report) is None:
        return
    for check in report.gate.checks if report.gate else ():
        timing = report.gate.timing if report.gate and check.name == "time" else None
        where = f", in {timing.runtime} on {timing.cpu}" if timing else ""
        yield _Row(check.title, check.verdict, check.text() + where, fails=not check.passed)
    yield _Row("verification", report.verification.status, report.verification.reason or "")
    for path, model in {"": report, **(report.models or {})}.items():
        of_model = path and f" of {path}"
        if target := model.target:
            figures = f"{target.name}, checked by {target.checked_by or 'its table'}"
            yield _Row(f"target{of_model}", "passed" if target.fits else "does not fit", figures)
        if (compress := model.compress) and compress.status == "compressed":
            figures = f"{compress.size_ratio:.2f} of the size; the budget is {compress.verdict()}"
            yield _Row(f"compression{of_model}", "passed" if compress.budget_shown else "not shown", figures)
        elif compress:
            yield _Row(f"compression{of_model}", compress.status, compress.reason or "")
        if model.benchmark:
            yield _Row(f"benchmark{of_model}", "measured", model.benchmark.text())


def _code(text: str) -> str:
    """Returns a code span. Escapes would not do, since code hosts also make links of mentions and addresses."""
    text = printable(text[:_LONGEST_TEXT]).replace("\n", " ").replace("\\|", "\\ |")
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{fence}{padding}{text}{padding}{fence}" if text.strip() else ""
