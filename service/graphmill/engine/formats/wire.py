"""Walks the fields of protobuf's binary wire format, without copying their content."""

import mmap
from collections.abc import Iterator

VARINT, LENGTH_DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    """The bytes end inside a field."""


def fields(data: bytes | mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Yields the number of each field, and the positions of its tag, of its content and of its end."""
    while position < end:
        head = position
        tag, body = data[position], position + 1
        if tag >= 0x80:  # nearly all tags and most lengths are one byte long, and are read without a call
            tag, body = read_varint(data, position)
        wire_type = tag & 7
        if wire_type == LENGTH_DELIMITED:
            if body < end and (length := data[body]) < 0x80:
                body += 1
            else:
                length, body = read_varint(data, body)
            position = body + length
        elif wire_type == VARINT:
            position = read_varint(data, body)[1]
        elif wire_type in _FIXED_WIDTHS:
            position = body + _FIXED_WIDTHS[wire_type]
        else:
            raise WireError(f"no valid field at byte {head}")
        if position > end:
            raise TruncatedError(
                f"the field at byte {head} needs {position - body:,} bytes, but only {max(end - body, 0):,} follow"
            )
        yield tag >> 3, head, body, position


def read_varint(data: bytes | mmap.mmap, position: int) -> tuple[int, int]:
    """Returns the number at a position, and the position after it."""
    number = shift = 0
    for byte in data[position : position + 10]:
        number |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return number, position
        shift += 7
    raise TruncatedError(f"a number at byte {position} never ends")
