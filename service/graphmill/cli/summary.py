"""A report, in brief, for a terminal."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Column, Table
from rich.text import Text

from graphmill.cli.exits import printable
from graphmill.engine.report import Report
from graphmill.engine.report.optimize import OptimizeReport

_VERDICT_STYLES = {"passed": "bold green", "inconclusive": "bold yellow", "skipped": "bold yellow"}
_MOST_LISTED = 12


def console(*, stderr: bool = False) -> Console:
    """Returns a console that treats no text as markup, and does not wrap lines that go to a file."""
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 10_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def print_rows(rows: Iterable[Sequence[str]]) -> None:
    table = Table.grid(padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(printable(cell), overflow="fold") for cell in row))
    _print_table(table)


def print_summary(report: Report, out: Path | None) -> None:
    verification = report.verification
    verdict = Text(f"Verification {verification.status}", style=_VERDICT_STYLES[verification.status])
    console().print(verdict, Text(printable(f": {verification.reason}" if verification.reason else "")), sep="")
    if report.optimize:
        _print_table(_before_and_after(report.optimize))
    print_rows(_notes(report.model_dump(mode="json"), out))


def _print_table(table: Table) -> None:
    output = console()
    with output.capture() as capture:
        output.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def _before_and_after(optimize: OptimizeReport) -> Table:
    numbers = (Column(title, justify="right") for title in ("Before", "After", "Change"))
    table = Table("", *numbers, box=None, pad_edge=False)

    def add(name: str, old: int, new: int, show: Any = "{:,}".format) -> None:
        change = f"{(new - old) / old:+.1%}" if old and old != new else ""
        table.add_row(Text(printable(name)), show(old), show(new), change)

    add("Nodes", optimize.nodes_before, optimize.nodes_after)
    if (before := optimize.before) and (after := optimize.after):
        for op in sorted(before.ops | after.ops):
            if (old := before.ops.get(op, 0)) != (new := after.ops.get(op, 0)):
                add(f"  {op}", old, new)
        add("Parameters", before.parameters, after.parameters)
        add("Weight bytes", before.bytes, after.bytes, decimal)
        add("FLOPs, at least" if before.unsized_nodes or after.unsized_nodes else "FLOPs", before.flops, after.flops)
    return table


def _notes(report: Mapping[str, Any], out: Path | None) -> Iterator[tuple[str, str]]:
    if optimize := report.get("optimize"):
        yield "Rules", _counts(optimize["rules"]) or "none fired"
        yield from (("Rule failed", f"{name}: {error}") for name, error in optimize["failed_rules"].items())
        if optimize["looping_rules"]:
            yield "Rules looped", ", ".join(optimize["looping_rules"])
    if partition := report.get("partition"):
        kinds = Counter(cluster["kind"] for cluster in partition["clusters"])
        yield "Partition", f"{kinds.total()} parts ({_counts(kinds)}); lower bound {partition['lower_bound']}"
    if streams := report.get("streams"):
        used = {assignment["stream"] for assignment in streams["assignments"]}
        times = "{makespan_us:,.1f} us; serial {serial_us:,.1f} us; lower bound {lower_bound_us:,.1f} us"
        yield "Streams", f"{len(used)} streams, {len(streams['events'])} events; simulated {times.format_map(streams)}"
    if memory := report.get("memory"):
        yield "Memory", "arena {arena_bytes:,} bytes; lower bound {lower_bound_bytes:,} bytes".format_map(memory)
    if seconds := report["seconds"]:
        yield "Time", ", ".join(f"{stage} {spent:.2f} s" for stage, spent in seconds.items())
    if out:
        yield "Wrote", f"{out}: {_some(report['artifacts'])}"


def _counts(counts: Mapping[str, int]) -> str:
    return _some([f"{name} {count}" for name, count in Counter(counts).most_common()])


def _some(items: Sequence[str]) -> str:
    more = f" and {len(items) - _MOST_LISTED} more" if len(items) > _MOST_LISTED else ""
    return ", ".join(items[:_MOST_LISTED]) + more
