"""Walks protobuf's wire format to cut large tensors out of a model's bytes, and to put them back in.

A tensor that was cut out has a short token as its `raw_data`. The token holds an index into a list of payloads.
The model without these tensors is called the skeleton, and is all that the protobuf library has to handle.
"""

import os
from collections.abc import Callable
from pathlib import Path

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.formats.wire import LENGTH_DELIMITED, FileBytes, TruncatedError, WireError, fields, read_varint
from graphmill.engine.ir import Array
from graphmill.engine.ir.tensor import HEAD_BYTES, FileSpan

Payload = FileSpan | Array
Piece = bytes | Payload

LARGE_BYTES = 4096
RAW_DATA = 9
_NONCE = os.urandom(16)  # starts each token; it is random and never written, so no file can forge a token
_TOKEN_BYTES = len(_NONCE) + 8
_MAX_DEPTH = 100  # the protobuf library has the same limit
_MESSAGES_WITH_TENSORS = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
_DATA_TYPE = 2
_PACKED_LIKE_RAW = {4: (1, 14), 10: (11, 15)}
"""The fields `float_data` and `double_data`, with the data types for which they hold the same bytes as `raw_data`."""


def make_token(payloads: list[Payload], payload: Payload) -> bytes:
    """Appends a payload to the list, and returns the token that stands for it."""
    payloads.append(payload)
    return _NONCE + (len(payloads) - 1).to_bytes(8, "little")


def token_index(raw_data: bytes) -> int | None:
    """Returns the index of the payload that a token stands for, or None if the bytes are real data."""
    is_token = len(raw_data) == _TOKEN_BYTES and raw_data.startswith(_NONCE)
    return int.from_bytes(raw_data[len(_NONCE) :], "little") if is_token else None


def piece_length(piece: Piece) -> int:
    if isinstance(piece, bytes):
        return len(piece)
    return piece.length if isinstance(piece, FileSpan) else piece.nbytes


def field_header(number: int, length: int) -> bytes:
    """Returns the tag and the length that precede the content of a length-delimited field."""
    return _varint(number << 3 | LENGTH_DELIMITED) + _varint(length)


def cut_tensors(path: Path, payloads: list[Payload]) -> bytes:
    """Returns the skeleton of a model file. The tensors that were cut out are appended to `payloads`."""
    with path.open("rb") as file:
        data = FileBytes(file)
        try:
            return _Cutter(path, data, payloads).message("model", 0, len(data), 0)
        except TruncatedError as error:
            raise InvalidGraphError(f"the file is truncated, or is not an ONNX model: {error}") from None
        except WireError as error:
            raise InvalidGraphError(f"the file is not an ONNX model, or is corrupt: {error}") from None


def splice_tensors(skeleton: bytes, expand: Callable[[int], list[Piece]]) -> list[Piece]:
    """Returns a serialized model in pieces. The pieces from `expand(index)` replace the field of each token."""
    token = skeleton.find(_NONCE)  # the position of the next token, or -1

    def splice(start: int, end: int) -> list[Piece]:
        nonlocal token
        pieces: list[Piece] = []
        for number, head, body, stop in fields(skeleton, start, end):
            if not 0 <= token < stop:
                continue
            pieces.append(skeleton[start:head])
            start = stop
            if token == body:
                pieces += expand(int.from_bytes(skeleton[body + len(_NONCE) : stop], "little"))
                token = skeleton.find(_NONCE, stop)
            else:
                inner = splice(body, stop)
                pieces += [field_header(number, sum(map(piece_length, inner))), *inner]
            if not 0 <= token < end:
                break
        return [*pieces, skeleton[start:end]]

    return splice(0, len(skeleton)) if token >= 0 else [skeleton]


class _Cutter:
    """Copies the messages of a file, with a token in place of the data of each large tensor."""

    def __init__(self, path: Path, data: FileBytes, payloads: list[Payload]) -> None:
        self.path, self.data, self.payloads = path, data, payloads

    def message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > _MAX_DEPTH:
            raise InvalidGraphError("the model's subgraphs are nested too deeply")
        children, parts = _MESSAGES_WITH_TENSORS[kind], []
        for number, head, body, stop in fields(self.data, start, end):
            if stop - body < LARGE_BYTES or number not in children:
                continue
            child, before = children[number], self.data[start:head]
            inner = self.tensor(body, stop) if child == "tensor" else self.message(child, body, stop, depth + 1)
            parts += [before, field_header(number, len(inner)), inner]
            start = stop
        return b"".join([*parts, self.data[start:end]])

    def tensor(self, start: int, end: int) -> bytes:
        data_type, data_fields, opening = 0, [], b""
        for number, head, body, stop in fields(self.data, start, end):
            if number == _DATA_TYPE:
                data_type = read_varint(self.data, body)[0]
            elif number == RAW_DATA or number in _PACKED_LIKE_RAW:
                data_fields.append((number, head, body, stop))
                opening = self.data[body : min(body + HEAD_BYTES, stop)]
                if len(data_fields) > 1:
                    break
        if len(data_fields) != 1:
            return bytes(self.data[start:end])
        ((number, head, body, stop),) = data_fields
        if stop - body < LARGE_BYTES or (number != RAW_DATA and data_type not in _PACKED_LIKE_RAW[number]):
            return bytes(self.data[start:end])
        token = make_token(self.payloads, FileSpan(self.path, body, stop - body, opening))
        return b"".join([self.data[start:head], field_header(RAW_DATA, len(token)), token, self.data[stop:end]])


def _varint(number: int) -> bytes:
    encoded = []
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])
