"""Blobs as streamed responses, the same from a folder and from S3."""

import re
import uuid
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from contextlib import closing
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from graphmill.api import problems
from graphmill.api.context import run_in_blob_thread
from graphmill.store import Store

Chunks = Generator[bytes | memoryview]
_RANGE = re.compile(r"([0-9]{0,30})-([0-9]{0,30})")
_MOST_RANGES = 100


def download(request: Request, store: Store, digest: str, size: int, name: str, *, attachment: bool) -> Response:
    """Answers `GET` and `HEAD`, with `If-None-Match`, `Range` and `If-Range`. The `ETag` is the content's SHA-256."""
    etag = f'"{digest}"'
    if unchanged := not_modified(request, etag):
        return unchanged
    media_type = "application/json" if name.endswith(".json") else "application/octet-stream"
    headers = {"ETag": etag, "Accept-Ranges": "bytes", "Content-Type": media_type}
    if attachment:
        headers["Content-Disposition"] = saved_as(name)
    is_same_file = request.headers.get("if-range", etag) == etag
    parts = requested_ranges(request.headers.get("range", ""), size) if is_same_file else None
    if parts == []:
        refusal = problems.respond(problems.ApiError("range_not_satisfiable", f"the file has only {size} bytes"))
        refusal.headers["Content-Range"] = f"bytes */{size}"
        return refusal
    store.blobs.require(digest, size)

    def read(part: range) -> Chunks:
        return store.blobs.stream(digest, size, part)

    match parts:
        case None:
            return streamed(request, read(range(size)), {**headers, "Content-Length": str(size)})
        case [part]:
            headers |= {"Content-Length": str(len(part)), "Content-Range": _content_range(part, size)}
            return streamed(request, read(part), headers, 206)
        case _:
            chunks, multipart_headers = _multipart(read, parts, size, media_type)
            return streamed(request, chunks, headers | multipart_headers, 206)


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


def derived_json(request: Request, path: Path) -> Response:
    """Answers `GET` and `HEAD` with a file from `GraphSource.derive`, whose name changes with its content."""
    etag = f'"{path.name}"'
    return not_modified(request, etag) or FileResponse(path, media_type="application/json", headers={"ETag": etag})


def not_modified(request: Request, etag: str) -> Response | None:
    """Returns a 304 if the caller already has this content. A proxy that compresses may have weakened the tag."""
    held = {tag.strip().removeprefix("W/") for tag in ",".join(request.headers.getlist("if-none-match")).split(",")}
    return Response(status_code=304, headers={"ETag": etag}) if held & {"*", etag.removeprefix("W/")} else None


def saved_as(name: str) -> str:
    return f'attachment; filename="{quote(PurePosixPath(name).name)}"'


def streamed(request: Request, chunks: Chunks, headers: Mapping[str, str], status: int = 200) -> Response:
    headers = {**headers, "X-Content-Type-Options": "nosniff", "X-Accel-Buffering": "no"}
    if request.method == "HEAD":
        return StreamingResponse((), status, headers)
    return _Stream(chunks, status, headers)


class _Stream(StreamingResponse):
    """Reads the first chunk while a failure can still become an error response, and closes the source at the end."""

    def __init__(self, chunks: Chunks, status: int, headers: Mapping[str, str]) -> None:
        self._chunks = chunks
        super().__init__(self._read_from(next(chunks, b"")), status, headers)

    async def _read_from(self, chunk: bytes | memoryview | None) -> AsyncIterator[bytes | memoryview]:
        while chunk is not None:
            yield chunk
            chunk = await run_in_blob_thread(next, self._chunks, None)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(self._chunks):
            await super().__call__(scope, receive, send)


def _content_range(part: range, size: int) -> str:
    return f"bytes {part.start}-{part.stop - 1}/{size}"


def _multipart(
    read: Callable[[range], Chunks], parts: list[range], size: int, media_type: str
) -> tuple[Chunks, dict[str, str]]:
    boundary = uuid.uuid4().hex
    heads = [
        f"--{boundary}\r\nContent-Type: {media_type}\r\nContent-Range: {_content_range(part, size)}\r\n\r\n".encode()
        for part in parts
    ]
    line_end, tail = b"\r\n", f"--{boundary}--\r\n".encode()

    def chunks() -> Chunks:
        for head, part in zip(heads, parts, strict=True):
            yield head
            yield from read(part)
            yield line_end
        yield tail

    length = sum(map(len, [*heads, *parts, tail])) + len(line_end) * len(parts)
    return chunks(), {"Content-Type": f"multipart/byteranges; boundary={boundary}", "Content-Length": str(length)}
