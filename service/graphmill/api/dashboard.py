"""The dashboard's files. They hold no data, so they need no token."""

from hashlib import sha256
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from graphmill.api.downloads import not_modified

router = APIRouter(include_in_schema=False)

_FOLDER = Path(__file__).parents[1] / "dashboard"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {file.relative_to(_FOLDER).as_posix(): file for file in _FOLDER.rglob("*") if file.suffix in _MEDIA_TYPES}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # Browsers check each file's ETag, so that modules of two releases are never mixed.
    "Cache-Control": "no-cache",
}


@router.get("/")
async def get_dashboard(request: Request) -> Response:
    return await get_dashboard_file(request, "index.html")


@router.get("/dashboard/{path:path}")
async def get_dashboard_file(request: Request, path: str) -> Response:
    if path not in _FILES:
        raise HTTPException(404)
    # A page needs dozens of these small files. Reading one here costs far less than handing it to a thread.
    content = _FILES[path].read_bytes()
    etag = f'"{sha256(content).hexdigest()}"'
    response = not_modified(request, etag) or Response(content, media_type=_MEDIA_TYPES[_FILES[path].suffix])
    response.headers.update({**_HEADERS, "ETag": etag})
    return response
