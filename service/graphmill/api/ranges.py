"""Reads a `Range` header, as RFC 9110 defines it."""

import re

_RANGE = re.compile(r"([0-9]{0,30})-([0-9]{0,30})")
_MOST_RANGES = 100


def requested_ranges(header: str, size: int) -> list[range] | None:
    """Returns the requested parts of a file of `size` bytes, in order and without overlaps.

    The list is empty if all of them lie past the end. None means that the header is to be ignored.
    """
    unit, _, listed = header.partition("=")
    items = [item.strip() for item in listed.split(",") if item.strip()]
    if unit.strip().lower() != "bytes" or not 0 < len(items) <= _MOST_RANGES:
        return None
    parts = []
    for item in items:
        if item == "-" or not (match := _RANGE.fullmatch(item)):
            return None
        first, last = match.groups()
        if not first:
            parts.append(range(max(size - int(last), 0), size))
        elif last and int(last) < int(first):
            return None
        else:
            parts.append(range(int(first), min(int(last) + 1, size) if last else size))

    merged: list[range] = []
    for part in sorted(filter(None, parts), key=lambda part: part.start):
        if merged and part.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, part.stop))
        else:
            merged.append(part)
    return merged
