"""Prints tables and reports. What a report says is in `engine/report/summary.py`."""

import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import typer

from graphmill.engine.report import Report
from graphmill.engine.report.summary import summary_lines
from graphmill.engine.report.text import table

_VERDICT_COLOURS = {"passed": "green", "failed": "red"}


def terminal_width() -> int | None:
    """Returns None if the output goes to a file or a pipe, where lines are not wrapped."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def print_rows(rows: Iterable[Sequence[str]]) -> None:
    print(*table(rows, width=terminal_width()), sep="\n")


def print_summary(report: Report, out: Path | None) -> None:
    print_verdict(report.verification.status, summary_lines(report, out, terminal_width()))


def print_verdict(status: str, lines: Sequence[str]) -> None:
    """Prints the lines, the first in the colour of the verdict."""
    typer.secho(lines[0], fg=_VERDICT_COLOURS.get(status, "yellow"), bold=True)
    for line in lines[1:]:
        print(line)
