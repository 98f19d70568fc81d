"""Shows progress, tables and verdicts. What a report says is in `engine/report/summary.py`."""

import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from graphmill.engine.report import Report

_VERDICT_COLOURS = {"passed": "green", "failed": "red"}


def terminal_width() -> int | None:
    """Returns None if the output goes to a file or a pipe, where lines are not wrapped."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def print_rows(rows: Iterable[Sequence[str]]) -> None:
    from graphmill.engine.report.text import table

    print(*table(rows, width=terminal_width()), sep="\n")


def print_summary(report: "Report", out: Path | None) -> None:
    from graphmill.engine.report.summary import summary_lines

    status = "failed" if report.gate and not report.gate.passed else report.verification.status
    print_verdict(status, summary_lines(report, out, terminal_width()))


def print_verdict(status: str, lines: Sequence[str]) -> None:
    """Prints the lines, the first in the colour of the verdict."""
    typer.secho(lines[0], fg=_VERDICT_COLOURS.get(status, "yellow"), bold=True)
    for line in lines[1:]:
        print(line)


@contextmanager
def stage_progress(first: str = "starting") -> Iterator[Callable[[str], None] | None]:
    """Yields the function to call as each stage starts. The line is erased at the end."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn("line"), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as line:
        task = line.add_task(first, total=None)
        yield lambda stage: line.reset(task, description=stage)
