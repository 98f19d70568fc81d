"""Lays out plain text for a terminal."""

import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest

_MIN_WRAPPED_WIDTH = 30


def printable(text: str) -> str:
    """Makes text safe to print. Names come from untrusted files, and could hold terminal control codes."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def table(rows: Iterable[Sequence[str]], *, numbers: int = 0, width: int | None = None) -> list[str]:
    """Returns the lines of a table. The last `numbers` columns are aligned right. Given a `width`, the last wraps."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*cells, fillvalue="")]
    lines = []
    for row in cells:
        padded = [
            cell.rjust(widths[at]) if at >= len(widths) - numbers else cell.ljust(widths[at])
            for at, cell in enumerate(row)
        ]
        line, indent = "  ".join(padded).rstrip(), sum(widths[:-1]) + 2 * len(widths[:-1])
        if width is None or numbers or width - indent < _MIN_WRAPPED_WIDTH:
            lines.append(line)
        else:
            lines += textwrap.wrap(line, width, subsequent_indent=" " * indent, break_on_hyphens=False)
    return lines


def byte_size(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000 or unit == "GB":
            break
        count /= 1000
    return f"{count:,.0f} bytes" if unit == "bytes" else f"{count:,.1f} {unit}"
