"""Blobs as streamed responses."""

from pathlib import PurePosixPath
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import FileResponse, StreamingResponse

from graphmill.store import Store
from graphmill.store.objects import CHUNK_BYTES, Folder


class _FileResponse(FileResponse):
    chunk_size = CHUNK_BYTES


def download(store: Store, digest: str, size: int, name: str, *, attachment: bool) -> Response:
    """The `ETag` is the content's SHA-256."""
    media_type = "application/json" if name.endswith(".json") else "application/octet-stream"
    headers = {"ETag": f'"{digest}"', "Content-Length": str(size), "X-Content-Type-Options": "nosniff"}
    if attachment:
        headers["Content-Disposition"] = f'attachment; filename="{quote(PurePosixPath(name).name)}"'
    objects = store.blobs.objects
    with store.blobs.reading(digest) as object_name:
        if isinstance(objects, Folder):
            path = objects.path(object_name)
            return _FileResponse(path, headers=headers, media_type=media_type, stat_result=path.stat())
        return StreamingResponse(objects.stream(object_name), headers=headers, media_type=media_type)
