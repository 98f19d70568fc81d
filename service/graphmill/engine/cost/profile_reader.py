"""Reads durations by name from a profiler's table or from an ONNX Runtime profile."""

import csv
import json
import re
from collections.abc import Callable, Container, Iterator
from io import StringIO
from itertools import islice
from pathlib import Path
from statistics import median
from typing import NamedTuple

from graphmill.engine.errors import InvalidProfileError

_DELIMITERS = ",;\t| "
_HEADER_LINES = 100
_NAME_COLUMNS = ("opname", "name")
_DURATION_COLUMNS = {
    f"{stem}{unit}": micros
    for stem in ("taskduration", "duration")
    for unit, micros in (("us", 1.0), ("ns", 1e-3), ("ms", 1e3))
}
_NO_VALUE = {"", "-", "--", "n/a", "#n/a", "na", "nan", "none", "null"}
_NUMBER = r"\+?(?:[1-9]\d{{0,2}}(?:[{group}' \u00a0\u202f]\d{{3}})+(?:[{point}]\d*)?|\d+(?:[{point}]\d*)?|[{point}]\d+)"
_NUMBERS = {
    point: re.compile(_NUMBER.format(point=point, group=group) + r"(?:[eE][-+]?\d{1,2})?", re.ASCII)
    for point, group in (".,", ",.")
}
_PLAIN_NUMBER = re.compile(r"\d+(?:\.\d*)?", re.ASCII)
_SHARE = re.compile(r"((?:\d+[.,]?\d*|[.,]\d+)(?:[eE]-\d{1,2})?)\s*(%?)")
_TRACE_START = re.compile(r'\s*(\[\s*[{\]]|\{\s*")')
KERNEL_SUFFIX = "_kernel_time"


class _Header(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]
    name: int
    duration: int


class _DurationRow(NamedTuple):
    line: int
    name: str
    duration: str


def read_profile(path: Path, typical: Callable[[list[float]], float] = median) -> dict[str, float]:
    """Returns the `typical` duration of each name in the profile, in microseconds."""
    text = _read_text(path)
    repeats: dict[str, list[float]] = {}
    for name, micros in _trace_durations(text) if _TRACE_START.match(text) else _table_durations(text):
        repeats.setdefault(name, []).append(micros)
    if not repeats:
        raise InvalidProfileError(
            f"the profile has no durations: no row with a number, or no event ending in {KERNEL_SUFFIX}"
        )
    return {name: typical(durations) for name, durations in repeats.items()}


def read_shares(path: Path, names: Container[str], cores: int | None) -> dict[str, float]:
    """Returns the share of the device that each of the names fills, if the profile is a table that says so.

    It comes from the column `device_share`, or else from the cores in `Block Dim` if the device's `cores` are known.
    """
    if _TRACE_START.match(text := _read_text(path)):
        return {}
    header = _find_header(text)
    keys = list(map(_column_key, header.cells))
    key, whole = ("deviceshare", 1) if "deviceshare" in keys else ("blockdim", cores)
    if key not in keys or whole is None:
        return {}
    repeats: dict[str, list[float]] = {}
    for line, name, cell in _rows(text, header._replace(duration=keys.index(key))):
        if name not in names:  # such as a row of totals
            continue
        number = _SHARE.fullmatch(cell)
        share = float(number[1].replace(",", ".")) / (100 if number[2] else whole) if number else None
        if share is None or (share > 1 and key == "deviceshare"):
            wanted = "a share from 0 to 1, or a percentage with its sign" if key == "deviceshare" else "a Block Dim"
            raise InvalidProfileError(f"profile line {line}: {cell[:60]!r} is not {wanted}")
        repeats.setdefault(name, []).append(min(share, 1.0))
    return {name: median(shares) for name, shares in repeats.items()}


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise InvalidProfileError(f"cannot read {path.name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise InvalidProfileError(f"the profile is not UTF-8 text (see byte {error.start}): save it as UTF-8") from None


def _trace_durations(text: str) -> Iterator[tuple[str, float]]:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidProfileError(f"the profile is not valid JSON, or is cut short: {error}") from None
    events = document.get("traceEvents") if isinstance(document, dict) else document
    for event in events if isinstance(events, list) else ():
        if isinstance(event, dict) and isinstance(name := event.get("name"), str) and name.endswith(KERNEL_SUFFIX):
            micros = event.get("dur")
            if isinstance(micros, str) and _PLAIN_NUMBER.fullmatch(micros):  # some converters quote numbers
                micros = float(micros)
            if isinstance(micros, bool) or not isinstance(micros, int | float) or not 0 <= micros < 1e100:
                raise InvalidProfileError(f"profile event {name!r}: 'dur' is {micros!r:.60}, not a duration")
            yield name.removesuffix(KERNEL_SUFFIX), float(micros)


def _table_durations(text: str) -> list[tuple[str, float]]:
    header = _find_header(text)
    rows = list(_rows(text, header))
    point, scale = _decimal_mark(rows, header), _DURATION_COLUMNS[_column_key(header.cells[header.duration])]
    noise = re.compile(rf"[^\deE+\-{point}]")
    return [(row.name, float(noise.sub("", row.duration).replace(",", ".")) * scale) for row in rows]


def _find_header(text: str) -> _Header:
    lines = list(islice(StringIO(text), _HEADER_LINES))
    for number, line in enumerate(lines, 1):
        for delimiter in _DELIMITERS:
            cells = [cell.strip() for cell in line.strip("\n").split(delimiter) if cell or delimiter != " "]
            keys = [_column_key(cell) for cell in cells]
            name = next((key for key in _NAME_COLUMNS if key in keys), None)
            duration = next((key for key in _DURATION_COLUMNS if key in keys), None)
            if name and duration:
                if keys.count(name) > 1 or keys.count(duration) > 1:
                    raise InvalidProfileError(f"profile line {number}: the name or duration column is there twice")
                return _Header(number, delimiter, cells, keys.index(name), keys.index(duration))
    first = next((line.strip() for line in lines if line.strip()), "")
    raise InvalidProfileError(
        "the profile has no header with a name column (name, Op Name) and a duration column with its unit "
        f"(duration_us, Duration(us), Task Duration(us)); it starts with {first[:200]!r}"
    )


def _column_key(cell: str) -> str:
    """Returns a column heading in lower case, without spaces and punctuation."""
    return re.sub(r"[\W_]", "", cell.casefold()).replace("\N{GREEK SMALL LETTER MU}", "u")


def _rows(text: str, header: _Header) -> Iterator[_DurationRow]:
    lines = islice(StringIO(text), header.line, None)
    reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=False)
    heading, line = _column_key(header.cells[header.duration]), header.line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header.cells) :]):
                raise InvalidProfileError(
                    f"profile line {line} has more cells than the header: quote cells that contain {header.delimiter!r}"
                )
            if any("\n" in cell for cell in cells) and len(cells) < len(header.cells):
                raise InvalidProfileError(f"profile line {line}: a quote is not closed")
            if len(cells) > max(header.name, header.duration):
                name, duration = (cells[column].replace("\0", "").strip() for column in (header.name, header.duration))
                if name and duration.casefold() not in _NO_VALUE and _column_key(duration) != heading:
                    yield _DurationRow(line, name, duration)
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise InvalidProfileError(f"profile line {line}: {error}") from None


def _decimal_mark(rows: list[_DurationRow], header: _Header) -> str:
    """Returns the decimal mark with which every duration reads as a number.

    `1,234` is ambiguous. Between semicolons its comma marks decimals. Elsewhere it marks thousands if another duration
    is written as in `12.000`, and is otherwise refused.
    """
    unreadable = {
        point: next((row for row in rows if not pattern.fullmatch(row.duration)), None)
        for point, pattern in _NUMBERS.items()
    }
    if unreadable["."] and unreadable[","]:
        row = max(unreadable["."], unreadable[","])
        raise InvalidProfileError(f"profile line {row.line}: {row.duration[:60]!r} is not a duration like the others")
    if unreadable["."] or unreadable[","]:
        return "," if unreadable["."] else "."
    ambiguous = next((row for row in rows if "," in row.duration), None)
    if ambiguous and header.delimiter != ";":
        if any("." in row.duration for row in rows):
            return "."
        raise InvalidProfileError(
            f"profile line {ambiguous.line}: the comma in {ambiguous.duration!r} may mark decimals or thousands; "
            "write durations with a decimal point and no grouping"
        )
    return "," if ambiguous else "."
