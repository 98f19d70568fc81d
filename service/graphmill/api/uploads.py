"""Request bodies, streamed to disk and hashed as they arrive."""

import hashlib
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from fastapi import Request
from fastapi.concurrency import contextmanager_in_threadpool, run_in_threadpool
from pydantic import StringConstraints, TypeAdapter, ValidationError
from python_multipart import MultipartParser
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import parse_options_header

from graphmill.api.context import Service
from graphmill.api.problems import ApiError
from graphmill.documents import Digest
from graphmill.engine.formats.folders import MARKER, check_names
from graphmill.store.blobs import HashedFile
from graphmill.store.errors import InvalidRequestError
from graphmill.store.graphs import GraphUpload
from graphmill.store.objects import CHUNK_BYTES, reaching_storage

MULTIPART = "multipart/form-data"
MAX_TEXT_BYTES = 4 * 2**20
MAX_PARTS = 20_000
MAX_NAME_BYTES = 1000
_REPEATABLE = "data", "file", "label", "baseline_data", "runs_on"
_STORED = TypeAdapter(dict[Annotated[str, StringConstraints(max_length=MAX_NAME_BYTES)], Digest])


class _Spool:
    def __init__(self, path: Path) -> None:
        self._path, self._file, self._hash = path, path.open("wb"), hashlib.sha256()

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self._hash.update(data)

    def finish(self) -> HashedFile:
        with self._file:
            return HashedFile(self._path, self._hash.hexdigest(), self._file.tell())

    def abandon(self) -> None:
        with suppress(OSError):
            self._file.close()


@dataclass
class MultipartForm:
    scratch: Path
    texts: dict[str, list[str]] = field(default_factory=dict)
    files: dict[str, list[tuple[str, HashedFile]]] = field(default_factory=dict)
    """File names and contents, by field."""

    def file(self, name: str) -> HashedFile | None:
        return self.files[name][0][1] if name in self.files else None

    def external_data(self, part: str = "data") -> dict[str, HashedFile]:
        return self._named_files(part, "the name used in the model")

    def _named_files(self, part: str, meaning: str) -> dict[str, HashedFile]:
        data: dict[str, HashedFile] = {}
        for name, file in self.files.get(part, []):
            if not name:
                raise InvalidRequestError(f"{part}: each file needs a file name, which must be {meaning}")
            if data.setdefault(name, file).digest != file.digest:
                raise InvalidRequestError(f"{part}: two different files are named {name!r}")
        return data

    def _folder(self, name: str, stored: Mapping[str, str]) -> GraphUpload:
        files = self._named_files("file", "its path in the folder")
        if self.files.keys() & {"model", "data"}:
            raise InvalidRequestError("file: a folder comes without `model` and `data`")
        if twice := sorted(files.keys() & stored.keys()):
            raise InvalidRequestError(f"stored: {twice[0]!r} is also uploaded")
        check_names([*files, *stored])
        marker = _Spool(self.scratch / "marker")
        marker.write(MARKER)
        return GraphUpload(name, marker.finish(), files, stored)

    def graph(self, folder_name: str = "folder") -> GraphUpload | None:
        try:
            stored = _STORED.validate_json(self.texts.get("stored", [""])[0].strip() or "{}")
        except ValidationError:
            raise InvalidRequestError("stored: give a JSON object with the SHA-256 of each file by its path") from None
        if stored or "file" in self.files:
            return self._folder(folder_name, stored)
        return self.model_with_data("model", "data")

    def model_with_data(self, model_part: str, data_part: str) -> GraphUpload | None:
        data = self.external_data(data_part)
        if (model := self.file(model_part)) is None:
            if data:
                raise InvalidRequestError(f"{data_part}: external data must be uploaded together with its model")
            return None
        return GraphUpload(self.files[model_part][0][0] or model_part, model, data)


class _FormReader:
    """Gathers the parser's callbacks into a `MultipartForm`."""

    def __init__(self, boundary: bytes, folder: Path, files: Collection[str], texts: Collection[str]) -> None:
        self.form, self.complete = MultipartForm(folder), False
        self.spool: _Spool | None = None
        self._folder, self._file_fields, self._text_fields = folder, files, texts
        self._header_name = self._header_value = self._disposition = b""
        self._field = self._file_name = ""
        self._text, self._text_bytes, self._parts = bytearray(), 0, 0
        self.parser = MultipartParser(
            boundary,
            {
                "on_header_field": self._on_header_name,
                "on_header_value": self._on_header_value,
                "on_header_end": self._on_header_end,
                "on_headers_finished": self._begin_part,
                "on_part_data": self._on_data,
                "on_part_end": self._end_part,
                "on_end": self._end,
            },
        )

    def _on_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += data[start:end]

    def _on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += data[start:end]

    def _on_header_end(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            self._disposition = self._header_value
        self._header_name = self._header_value = b""

    def _begin_part(self) -> None:
        options, self._disposition = parse_options_header(self._disposition)[1], b""
        name = self._field = options.get(b"name", b"").decode(errors="replace")
        self._file_name = options.get(b"filename", b"").decode(errors="replace").replace("\0", "\ufffd")
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise ApiError("too_large", f"the form has more than {MAX_PARTS} parts, which is the limit")
        if len(self._file_name.encode()) > MAX_NAME_BYTES:
            raise InvalidRequestError(f"{name}: the file name is longer than {MAX_NAME_BYTES} bytes")
        if name not in _REPEATABLE and (name in self.form.files or name in self.form.texts):
            raise InvalidRequestError(f"{name}: given more than once")
        if name in self._file_fields:
            self.spool = _Spool(self._folder / str(self._parts))
        elif name not in self._text_fields:
            known = ", ".join([*self._file_fields, *self._text_fields])
            raise InvalidRequestError(f"unknown form field {name!r}; the fields are {known}")

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        if self.spool:
            self.spool.write(memoryview(data)[start:end])
            return
        self._text += data[start:end]
        self._text_bytes += end - start
        if self._text_bytes > MAX_TEXT_BYTES:
            raise ApiError("too_large", f"{self._field}: the form's text is past the limit of {MAX_TEXT_BYTES} bytes")

    def _end_part(self) -> None:
        if self.spool:
            file, self.spool = self.spool.finish(), None
            # A browser sends an empty, nameless part for a file input that was left blank.
            if file.bytes or self._file_name:
                self.form.files.setdefault(self._field, []).append((self._file_name, file))
        elif self._file_name and not self._text.strip():
            raise InvalidRequestError(f"{self._field}: the file {self._file_name!r} is empty")
        else:
            self.form.texts.setdefault(self._field, []).append(decode(self._field, self._text))
            self._text.clear()

    def _end(self) -> None:
        self.complete = True


def describe_body(fields: dict[str, Any], required: list[str], other_types: dict[str, Any]) -> dict[str, Any]:
    """Declares, in the OpenAPI document, a form that a route reads by itself."""
    form = {"schema": {"type": "object", "properties": fields, "required": required}}
    return {"requestBody": {"required": True, "content": {MULTIPART: form, **other_types}}}


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def decode(name: str, text: bytes | bytearray) -> str:
    try:
        return text.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidRequestError(f"{name}: not UTF-8 text") from None


async def read_text(request: Request) -> str:
    body = bytearray()
    async for chunk in _limited(request, MAX_TEXT_BYTES):
        body += chunk
    return decode("body", body)


@asynccontextmanager
async def read_form(
    request: Request, service: Service, files: Collection[str], texts: Collection[str] = ()
) -> AsyncIterator[MultipartForm]:
    """Yields the parsed form. Its files are deleted when the context ends."""
    if not (boundary := parse_options_header(request.headers.get("content-type"))[1].get(b"boundary")):
        raise InvalidRequestError("the Content-Type names no multipart boundary")
    async with contextmanager_in_threadpool(service.scratch.folder()) as folder:
        reader = None
        try:
            reader = _FormReader(boundary, folder, files, texts)
            await _copy_body(request, service, reader.parser.write)
        except FormParserError as error:
            raise InvalidRequestError(f"the multipart body is malformed: {error}") from None
        finally:
            if reader and reader.spool:
                reader.spool.abandon()
        if not reader.complete:
            raise InvalidRequestError("the multipart body ends before its closing boundary")
        yield reader.form


@asynccontextmanager
async def read_file(request: Request, service: Service) -> AsyncIterator[HashedFile]:
    """The whole body as a file, which lasts as long as the context."""
    async with contextmanager_in_threadpool(service.scratch.folder()) as folder:
        with reaching_storage():
            spool = _Spool(folder / "body")
            try:
                await _copy_body(request, service, spool.write)
                file = spool.finish()
            finally:
                spool.abandon()
        yield file


async def _copy_body(request: Request, service: Service, write: Callable[[bytes], object]) -> None:
    """Passes the request body to `write` on a thread, so that other requests are not blocked."""
    chunks, size = [], 0
    with reaching_storage():
        async for chunk in _limited(request, service.store.settings.max_upload_bytes):
            chunks.append(chunk)
            size += len(chunk)
            if size >= CHUNK_BYTES:
                await run_in_threadpool(write, b"".join(chunks))
                chunks, size = [], 0
        await run_in_threadpool(write, b"".join(chunks))


async def _limited(request: Request, limit: int) -> AsyncIterator[bytes]:
    too_large = ApiError("too_large", f"the request is larger than the limit of {limit} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = 0
    async for chunk in request.stream():
        received += len(chunk)
        if received > limit:
            raise too_large
        yield chunk
