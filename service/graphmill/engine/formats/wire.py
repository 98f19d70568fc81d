"""Walks the fields of protobuf's binary wire format, without copying their content."""

import os
from collections.abc import Iterator
from typing import Any, BinaryIO

VARINT, LENGTH_DELIMITED = 0, 2
_FIXED_WIDTHS = {1: 8, 5: 4}
_WINDOW_BYTES = 2**13


class WireError(ValueError):
    """The bytes are not a protobuf message."""


class TruncatedError(WireError):
    """The bytes end inside a field."""


class FileBytes:
    """Gives the bytes of a file by index or by slice, and reads only those around them.

    Mapping the file is slower, since the kernel maps many pages of a tensor for each header that is read.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, os.fstat(file.fileno()).st_size
        self._window, self._start, self._stop = b"", 0, 0

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, int):
            return self._window[key - self._start] if self._start <= key < self._stop else self[key : key + 1][0]
        if key.start < self._start or key.stop > self._stop:
            self._file.seek(key.start)
            self._window = self._file.read(max(key.stop - key.start, _WINDOW_BYTES))
            self._start, self._stop = key.start, key.start + len(self._window)
            if self._stop < min(key.stop, self._size):
                raise TruncatedError("the file was cut short while it was being read")
        return self._window[key.start - self._start : key.stop - self._start]


def fields(data: bytes | FileBytes, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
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


def read_varint(data: bytes | FileBytes, position: int) -> tuple[int, int]:
    """Returns the number at a position, and the position after it."""
    number = shift = 0
    for byte in data[position : position + 10]:
        number |= (byte & 0x7F) << shift
        position += 1
        if byte < 0x80:
            return number, position
        shift += 7
    raise TruncatedError(f"a number at byte {position} never ends")
