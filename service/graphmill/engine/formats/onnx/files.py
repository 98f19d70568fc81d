"""Loads ONNX from its binary form, its textual syntax or protobuf text, and saves it in binary form."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from google.protobuf import text_format
from google.protobuf.message import DecodeError, EncodeError
from onnx import ModelProto, StringStringEntryProto, TensorProto, parser

from graphmill.engine.errors import InvalidGraphError, InvalidSpecError, LimitExceededError
from graphmill.engine.formats.detect import detect_format, read_text
from graphmill.engine.formats.onnx import framing
from graphmill.engine.formats.onnx.external import attach_external_data, locate_external_data
from graphmill.engine.formats.onnx.framing import Payload, Piece
from graphmill.engine.formats.onnx.pieces import join_pieces, write_pieces
from graphmill.engine.formats.onnx.reader import read_model
from graphmill.engine.formats.onnx.writer import write_model
from graphmill.engine.ir import Model
from graphmill.engine.job import JobFiles, Limits

PROTOBUF_MAX_BYTES = 2_000_000_000
_PAGE_BYTES = 4096


def load_binary(files: JobFiles, limits: Limits) -> Model:
    payloads: list[Payload] = []
    skeleton = framing.cut_tensors(files.model, payloads)
    proto = _parse_binary(skeleton)
    if b"\x08location" in skeleton:  # external data has this key, and the search saves a walk over all tensors
        attach_external_data(proto, files, payloads)
    return read_model(proto, payloads, limits)


def load_text(files: JobFiles, limits: Limits) -> Model:
    return _load_parsed(_parse_text(files.model), files, limits)


def load_textproto(files: JobFiles, limits: Limits) -> Model:
    return _load_parsed(_parse_textproto(files.model), files, limits)


def external_files(model: Path, data: Mapping[str, Path] | None = None) -> dict[str, Path]:
    """Returns a model's external data by location, from `data` or from beside it. Formats other than ONNX have none."""
    match detect_format(model):
        case "onnx":
            proto = _parse_binary(framing.cut_tensors(model, []))
        case "onnxtxt":
            proto = _parse_text(model)
        case "textproto":
            proto = _parse_textproto(model)
        case _:
            return {}
    return locate_external_data(proto, JobFiles(model, data))


def save(
    model: Model,
    path: Path,
    max_bytes: int = PROTOBUF_MAX_BYTES,
    *,
    external: bool | None = None,
    data_name: str | None = None,
) -> list[Path]:
    """Writes a model, and returns the files written.

    `external` says whether large tensors go to a second file, by default `<name>.data`. If it is None, they do so only
    past `max_bytes`.
    """
    payloads = list(model.payloads)
    skeleton = _serialize(model, payloads)
    pieces = framing.splice_tensors(skeleton, partial(_embed, payloads))
    size = sum(map(framing.piece_length, pieces))
    if size <= max_bytes and not external:
        write_pieces(pieces, path)
        return [path]
    if external is False:
        raise InvalidSpecError(f"external_data: the result has {size:,} bytes, and one ONNX file holds at most 2 GB")
    data = _DataFile(path.with_name(data_name or f"{path.name}.data"), payloads)
    write_pieces(framing.splice_tensors(skeleton, data.refer), path)
    if not data.pieces:
        return [path]
    write_pieces(data.pieces, data.path)
    return [path, data.path]


def to_bytes(model: Model) -> bytes:
    """Returns the serialized model with all its tensors, so it is meant for small models."""
    payloads = list(model.payloads)
    return join_pieces(framing.splice_tensors(_serialize(model, payloads), partial(_embed, payloads)))


class _DataFile:
    """Places tensors in an external data file. Each starts at a page boundary, so that a runtime can map it."""

    def __init__(self, path: Path, payloads: list[Payload]) -> None:
        self.path, self._payloads = path, payloads
        self.pieces: list[Piece] = []
        self._end = 0

    def refer(self, index: int) -> list[Piece]:
        """Places a payload in the file, and returns the tensor fields that refer to it."""
        payload = self._payloads[index]
        padding, length = -self._end % _PAGE_BYTES, framing.piece_length(payload)
        self.pieces += [bytes(padding), payload]
        where = {"location": self.path.name, "offset": self._end + padding, "length": length}
        self._end += padding + length
        entries = [StringStringEntryProto(key=key, value=str(value)) for key, value in where.items()]
        return [TensorProto(external_data=entries, data_location=TensorProto.EXTERNAL).SerializeToString()]


def _embed(payloads: list[Payload], index: int) -> list[Piece]:
    return [framing.field_header(framing.RAW_DATA, framing.piece_length(payloads[index])), payloads[index]]


def _serialize(model: Model, payloads: list[Payload]) -> bytes:
    try:
        return write_model(model, payloads).SerializeToString(deterministic=True)
    except EncodeError:
        raise LimitExceededError("the graph exceeds protobuf's limit of 2 GB even without its large tensors") from None


def _load_parsed(proto: ModelProto, files: JobFiles, limits: Limits) -> Model:
    payloads: list[Payload] = []
    attach_external_data(proto, files, payloads)
    return read_model(proto, payloads, limits)


def _parse_binary(skeleton: bytes) -> ModelProto:
    try:
        return ModelProto.FromString(skeleton)
    except DecodeError as error:
        raise InvalidGraphError(f"the file is corrupt, nested too deeply, or not an ONNX model: {error}") from None


def _parse_text(path: Path) -> ModelProto:
    try:
        return parser.parse_model(read_text(path))
    except (parser.ParseError, DecodeError, ValueError, IndexError, RuntimeError) as error:
        detail = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        raise InvalidGraphError(f"the ONNX text does not parse: {detail[:500]}") from None


def _parse_textproto(path: Path) -> ModelProto:
    try:
        # Reading it back applies the binary form's limit on nesting, which the text parser of protobuf 4 lacks.
        return ModelProto.FromString(text_format.Parse(read_text(path), ModelProto()).SerializeToString())
    except (text_format.ParseError, DecodeError, EncodeError, RecursionError, ValueError) as error:
        raise InvalidGraphError(f"the ONNX protobuf text does not parse: {str(error)[:500]}") from None
