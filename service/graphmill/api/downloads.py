"""Blobs as streamed responses, the same from a folder and from S3."""

import uuid
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from contextlib import closing
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import FileResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from graphmill.api import problems
from graphmill.api.blob_threads import run_in_blob_thread
from graphmill.api.ranges import requested_ranges
from graphmill.store import Store

Chunks = Generator[bytes | memoryview]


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
        refusal = problems.respond(problems.Refusal("range_not_satisfiable", f"the file has only {size} bytes"))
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
