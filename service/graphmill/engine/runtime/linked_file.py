"""Saves a temporary copy of a model whose weights ONNX Runtime can map into memory instead of reading them."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import BinaryIO

import numpy as np
from onnx import StringStringEntryProto, TensorProto

from graphmill.engine.formats.onnx import framing
from graphmill.engine.formats.onnx.writer import write_model
from graphmill.engine.ir import Model
from graphmill.engine.ir.tensor import FileSpan

_MIN_EXTERNAL_BYTES = 2**16
"""Smaller tensors stay in the model file, since ONNX's shape inference cannot read external data."""
_ALIGNMENT = 64
_DATA_FILE = "copied.data"


class AlignedCopies:
    """Copies each of a model's unaligned tensors to one file at most once, so that later sessions can link to it."""

    def __init__(self, path: Path, payloads: Iterable[framing.Payload]) -> None:
        self._path, self._lock = path, Lock()
        self._copies: dict[FileSpan, FileSpan | None] = {
            span: None for span in payloads if isinstance(span, FileSpan) and span.offset % _ALIGNMENT
        }

    def get(self, span: FileSpan) -> FileSpan:
        """Returns the aligned copy of one of these tensors. Any other span is returned unchanged."""
        with self._lock:
            if span in self._copies and self._copies[span] is None:
                with self._path.open("ab") as file:
                    self._copies[span] = FileSpan(self._path, _append(file, span), span.length)
        return self._copies.get(span) or span


def save_linked(model: Model, folder: Path, aligned: AlignedCopies | None = None) -> Path:
    """Writes the model into an empty folder, with its large tensors as external data, and returns its path.

    A tensor that already lies in a file, at an aligned offset, is not copied: the folder gets a hard link to that file.
    """
    payloads = list(model.payloads)
    skeleton = write_model(model, payloads).SerializeToString()
    with (folder / _DATA_FILE).open("wb") as data:
        weights = _Weights(folder, data, aligned)
        pieces = framing.splice_tensors(skeleton, lambda index: [weights.fields(payloads[index])])
    path = folder / "model.onnx"
    path.write_bytes(b"".join(piece for piece in pieces if isinstance(piece, bytes)))
    return path


class _Weights:
    def __init__(self, folder: Path, data: BinaryIO, aligned: AlignedCopies | None) -> None:
        self._folder, self._data, self._aligned = folder, data, aligned
        self._links: dict[Path, str | None] = {}

    def fields(self, payload: framing.Payload) -> bytes:
        """Returns the serialized fields of a TensorProto that hold this data, or that say where it is."""
        length = framing.piece_length(payload)
        if length < _MIN_EXTERNAL_BYTES:
            raw = payload.read() if isinstance(payload, FileSpan) else payload.tobytes()
            return TensorProto(raw_data=raw).SerializeToString()
        if isinstance(payload, FileSpan) and self._aligned:
            payload = self._aligned.get(payload)
        if isinstance(payload, FileSpan) and payload.offset % _ALIGNMENT == 0 and (link := self._link(payload.path)):
            where = {"location": link, "offset": payload.offset, "length": length}
        else:
            where = {"location": _DATA_FILE, "offset": _append(self._data, payload), "length": length}
        entries = [StringStringEntryProto(key=key, value=str(value)) for key, value in where.items()]
        return TensorProto(external_data=entries, data_location=TensorProto.EXTERNAL).SerializeToString()

    def _link(self, source: Path) -> str | None:
        """Returns the name of a hard link to the file, or None if the file system cannot make one."""
        if source not in self._links:
            self._links[source] = None
            name = f"linked{len(self._links)}.data"
            with suppress(OSError):
                (self._folder / name).hardlink_to(source.resolve())
                self._links[source] = name
        return self._links[source]


def _append(file: BinaryIO, payload: framing.Payload) -> int:
    """Appends the data to the file at an aligned offset, and returns that offset."""
    file.write(bytes(-file.tell() % _ALIGNMENT))
    offset = file.tell()
    file.writelines(payload.chunks() if isinstance(payload, FileSpan) else [np.ascontiguousarray(payload).data])
    return offset
