"""Reads samples that are text: one on each line, or the rows of a CSV or JSON Lines file, which may have labels."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from graphmill.engine.errors import InvalidSpecError

if TYPE_CHECKING:
    from _csv import Reader

_TABLES, _JSON = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json")
TEXT_SUFFIXES = (".txt", *_TABLES, *_JSON)
_COLUMNS = "text", "text_pair", "label"
_TITLE_ROWS = 10
_HEADER_CELL = re.compile(r"[\w.:-]*")
_LONGEST_FIELD = 2**27
_SUMMARY = re.compile(r"\W*((grand |sub-? ?)?totals?|sum|count|average|mean)\W*", re.IGNORECASE)
_FENCED = re.compile(r"\A```\w*(\n.*\n)```\s*\Z", re.DOTALL)

_Row = tuple[str, Mapping[str, str]]
"""Its place in the file, and its cells by their columns."""


class TextSample(NamedTuple):
    name: str
    """How a message refers to it."""
    text: str
    pair: str | None = None
    """A second text, for a model that compares two."""
    label: str | None = None


def read_texts(path: Path, name: str) -> list[TextSample]:
    """Returns the texts that are not blank. A file whose `name` has no known suffix is recognized by its content."""
    suffix = PurePosixPath(name).suffix.lower()
    where = f" of {name}" if suffix else ""
    try:
        content = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidSpecError(f"samples: byte {error.start}{where} is not UTF-8: save the text as UTF-8") from None
    if "\0" in content:
        raise InvalidSpecError(f"samples: character {content.index(chr(0))}{where} is a NUL, so this is not UTF-8 text")
    content = _FENCED.sub(r"\1", content)  # as copied from a chat or a README
    try:
        if suffix in _JSON or re.match(r'\s*(\[\s*)?\{\s*"', content):
            records = list(_json_records(content))
        elif header := _find_header(content, is_table=suffix in _TABLES):
            records = _without_summaries(list(_table_records(content, *header)))
        else:
            records = [(f"line {number}", {"text": line}) for number, line in enumerate(content.split("\n"), 1)]
        texts = [_text(f"{place}{where}", record) for place, record in records]
    except ValueError as error:
        raise InvalidSpecError(f"samples: {name + ': ' if suffix else ''}{error}") from None
    return [text for text in texts if text.text]


def _text(name: str, record: Mapping[str, object]) -> TextSample:
    text, pair, label = (record.get(column) for column in _COLUMNS)
    if not isinstance(text, str) or not isinstance(pair, str | None):
        raise InvalidSpecError(f"samples: {name} needs a string `text`, and has {str(dict(record))[:200]}")
    if not isinstance(label, str | int | float | None):
        raise InvalidSpecError(f"samples: the label in {name} is not a name or a number")
    label = int(label) if isinstance(label, bool) else label
    return TextSample(name, text.strip(), pair and pair.strip(), None if label is None else str(label).strip() or None)


def _json_records(content: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Reads one value after another, so a value may span lines. A list stands for its items."""
    decoder, blank, line, at = json.JSONDecoder(), re.compile(r"\s*"), 1, 0
    counted = 0
    while (at := blank.match(content, at).end()) < len(content):  # type: ignore[union-attr]
        line, counted = line + content.count("\n", counted, at), at
        try:
            value, at = decoder.raw_decode(content, at)
        except RecursionError:
            raise ValueError(f"line {line} is nested too deeply") from None
        items = enumerate(value, 1) if isinstance(value, list) else [(0, value)]
        for number, item in items:
            record = {_column(key): one for key, one in item.items()} if isinstance(item, dict) else {"text": item}
            yield f"item {number} in line {line}" if number else f"line {line}", record


def _find_header(content: str, *, is_table: bool) -> tuple[str, int] | None:
    """Returns the delimiter, and the number of rows above the header. None means that the file is plain lines."""
    head, other_columns = content[: 2**16], None
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            for above, row in enumerate(islice(_rows(head, delimiter), _TITLE_ROWS)):
                names = [*map(_column, row)]
                is_sentence = not all(map(_HEADER_CELL.fullmatch, row))
                is_header = "label" in names and len(row) > 1 and ("text" in names or not is_sentence)
                if "text" in names and (is_table or is_header or not (above or is_sentence)):
                    return delimiter, above
                other_columns = other_columns or (row if is_header else None)
    if is_table or other_columns:
        found = f"its columns are {other_columns}" if other_columns else f"it begins with {content[:60]!r}"
        raise ValueError(f"the table needs a header with a column `text`, but {found}")
    return None


def _table_records(content: str, delimiter: str, above: int) -> Iterator[_Row]:
    rows, limit = _rows(content, delimiter), csv.field_size_limit(_LONGEST_FIELD)
    line = 0
    try:
        header = [*map(_column, next(islice(rows, above, None)))]
        if twice := [name for name in _COLUMNS if header.count(name) > 1]:
            raise ValueError(f"two columns are named `{twice[0]}`")
        line = rows.line_num
        for row in rows:
            if any(cell.strip() for cell in row[len(header) :]):
                raise ValueError(f"line {line + 1} has more fields than the header: put texts in double quotes")
            if [*map(_column, row)] != header:  # joined files repeat it
                yield (
                    f"line {line + 1}",
                    dict.fromkeys(header, "") | dict(zip(header, map(str.strip, row), strict=False)),
                )
            line = rows.line_num
    except csv.Error as error:
        raise ValueError(f"the row at line {line + 1} is not valid CSV: {error}") from None
    finally:
        csv.field_size_limit(limit)


def _without_summaries(rows: list[_Row]) -> list[_Row]:
    """Leaves out a spreadsheet's totals. They differ from a text such as "Total" by a label that no other row has."""

    def is_captioned(cells: Mapping[str, str]) -> bool:
        is_count = cells["text"].isdigit()
        return bool(_SUMMARY.fullmatch(next(iter(cells.values())) if is_count else cells["text"]))

    rows = [(place, cells) for place, cells in rows if cells["text"]]
    labels = {cells.get("label") for _, cells in rows if not is_captioned(cells)}
    is_class = re.compile(r".*[^\W\d]").match  # a sum has no letters
    kept = [
        (place, cells)
        for place, cells in rows
        if not is_captioned(cells) or cells.get("label") in labels or is_class(cells.get("label", ""))
    ]
    if kept and is_captioned(last := kept[-1][1]) and not is_class(last.get("label", "")):
        raise ValueError(
            f"{kept[-1][0]} may be a row of totals: delete it, or move it up if {last['text']!r} is a text"
        )
    return kept


def _rows(content: str, delimiter: str) -> "Reader":
    return csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=delimiter != "\t", strict=True)


def _column(name: str) -> str:
    return name.strip().casefold()
