"""`graphmill record`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from graphmill.engine.errors import GraphmillError


def record(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="Such as: -- python app.py")],
    out: Annotated[
        Path, typer.Option("--out", "-o", file_okay=False, metavar="DIR", help="Gets a file for each model.")
    ],
    count: Annotated[int, typer.Option(min=1, help="The most feeds to keep for each model.")] = 256,
) -> None:
    """Run a Python program, and save what it feeds to its ONNX Runtime sessions, for --samples."""
    from graphmill.engine.report.text import printable
    from graphmill.recording import record_command

    status, recorded = record_command(command, out, count)
    for path, samples in recorded.items():
        print(printable(f"graphmill record: {path}: {samples} samples"), file=sys.stderr)
    if not recorded and not status:
        raise GraphmillError(
            "nothing was recorded: no session of ONNX Runtime ran in Python, or Python had -E, -I or -S"
        )
    raise typer.Exit(status)
