"""Writes the pieces of a serialized model: bytes, arrays, and spans of other files."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from io import BytesIO, FileIO
from pathlib import Path

import numpy as np

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.formats.onnx.framing import Piece, piece_length
from graphmill.engine.ir import Array
from graphmill.engine.ir.tensor import CHUNK_BYTES, FileSpan


def join_pieces(pieces: Sequence[Piece]) -> bytes:
    """Returns the bytes of all pieces."""
    return b"".join(piece.read() if isinstance(piece, FileSpan) else _bytes_of(piece) for piece in pieces)


def write_pieces(pieces: Sequence[Piece], path: Path) -> None:
    """Writes the pieces to a file, in whole aligned blocks of space that was reserved first.

    On ext4 this takes a third less time than writing each piece as it comes. The kernel's own copies (`sendfile`,
    `copy_file_range`) are slower than either, because tensors do not start at page boundaries.
    """
    block, filled = memoryview(bytearray(CHUNK_BYTES)), 0
    with path.open("wb") as target, _PieceReader() as reader:
        if sys.platform == "linux":
            with suppress(OSError):  # not every file system can reserve space, and writing works without it
                os.posix_fallocate(target.fileno(), 0, sum(map(piece_length, pieces)))
        for piece in pieces:
            source, remaining = reader.open(piece), piece_length(piece)
            while remaining:
                count = source.readinto(block[filled : filled + remaining])
                if not count:
                    raise InvalidGraphError("an input file was cut short while the job was reading it")
                filled, remaining = filled + count, remaining - count
                if filled == CHUNK_BYTES:
                    target.write(block)
                    filled = 0
        target.write(block[:filled])


class _ArrayReader:
    """Reads the bytes of an array without first copying them all, as `BytesIO` would."""

    def __init__(self, array: Array) -> None:
        self._unread = _bytes_of(array)

    def readinto(self, buffer: memoryview) -> int:
        count = len(buffer)
        buffer[:], self._unread = self._unread[:count], self._unread[count:]
        return count


class _PieceReader(ExitStack):
    """Opens pieces for reading. Only the last file stays open, since a model may have a file for each tensor."""

    _file: FileIO | None = None
    _path: Path | None = None

    def open(self, piece: Piece) -> BytesIO | FileIO | _ArrayReader:
        if isinstance(piece, bytes):
            return BytesIO(piece)
        if not isinstance(piece, FileSpan):
            return _ArrayReader(piece)
        if self._file is None or piece.path != self._path:
            self.close()
            self._file, self._path = self.enter_context(FileIO(piece.path)), piece.path
        self._file.seek(piece.offset)
        return self._file


def _bytes_of(piece: bytes | Array) -> memoryview:
    return memoryview(piece) if isinstance(piece, bytes) else np.ascontiguousarray(piece).reshape(-1).view("B").data
