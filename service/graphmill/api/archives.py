"""All of a job's artifacts as one zip file, which is written while it is sent."""

import hashlib
import io
import stat
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import PureWindowsPath
from typing import Any

from fastapi import APIRouter, Request, Response

from graphmill.api import problems
from graphmill.api.access import Reader
from graphmill.api.context import Context, JobId, run_in_blob_thread
from graphmill.api.downloads import Chunks, not_modified, saved_as, streamed
from graphmill.store import Store, jobs, results
from graphmill.store.objects import CHUNK_BYTES

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=problems.responses(404, 409))
_ZIP = "application/zip"
_ZIP64_FROM_BYTES = 2**30


@router.get("/{job_id}/archive", response_class=Response, responses={200: {"content": {_ZIP: {}}}})
@router.head("/{job_id}/archive", include_in_schema=False)
async def get_archive(request: Request, service: Context, caller: Reader, job_id: JobId) -> Response:
    """All of the job's `artifacts`, as one streamed zip file."""
    return await run_in_blob_thread(_archive, request, service.store, caller.project, job_id)


def _archive(request: Request, store: Store, project: str, job_id: str) -> Response:
    blobs, files = store.blobs, sorted(results.job_files(store, project, job_id).items())
    # The tag is weak, because the same files may be framed differently by another version of zlib.
    etag = f'W/"{hashlib.sha256(repr(files).encode()).hexdigest()}"'
    if unchanged := not_modified(request, etag):
        return unchanged
    for _, (digest, size) in files:
        blobs.require(digest, size)
    entries = ((name, size, blobs.stream(digest, size, range(size))) for name, (digest, size) in files)
    name = f"{PureWindowsPath(jobs.get(store, project, job_id).name).stem[:100]}-{job_id[:8]}.zip"
    headers = {"ETag": etag, "Content-Type": _ZIP, "Content-Disposition": saved_as(name)}
    return streamed(request, zip_stream(entries), headers)


def zip_stream(entries: Iterable[tuple[str, int, Chunks]]) -> Chunks:
    """Takes each file's name, size and content, and yields the zip file. It holds one chunk at a time."""
    written = _Written()
    # Weights hardly compress. Level 0 is used rather than ZIP_STORED, whose entries Java cannot read from a stream.
    with zipfile.ZipFile(written, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        for name, size, chunks in entries:
            with archive.open(name, "w", force_zip64=size >= _ZIP64_FROM_BYTES) as entry:
                for piece in _even_pieces(chunks):
                    entry.write(piece)
                    yield written.take()
            archive.getinfo(name).external_attr = (stat.S_IFREG | 0o644) << 16
    yield written.take()


def _even_pieces(chunks: Chunks) -> Iterator[bytearray]:
    """zlib's output depends on how its input is cut. Even pieces give every download the same bytes."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= CHUNK_BYTES:
            yield pending[:CHUNK_BYTES]
            del pending[:CHUNK_BYTES]
    yield pending


class _Written(io.RawIOBase):
    """An output that cannot seek, and that keeps what is written until it is taken."""

    _pending = b""

    def write(self, data: Any) -> int:
        self._pending += data
        return len(data)

    def take(self) -> bytes:
        pending, self._pending = self._pending, b""
        return pending
