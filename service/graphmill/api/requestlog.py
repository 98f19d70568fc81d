"""Logs and times each request by its route pattern, so that no query, header or mistyped path reaches the log."""

import logging
import time
from functools import cache
from http import HTTPMethod

from prometheus_client import Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

log = logging.getLogger(__name__)
PROJECT = "graphmill.project"
"""The key in a request's scope that holds the caller's project, once the token has been checked."""
_PROBES = ("/healthz", "/readyz", "/metrics")


@cache
def request_seconds(project: str | None) -> Histogram:
    """Returns the histogram of one project's requests to this process. None means all requests."""
    labels = ["method", "route", "status"]
    return Histogram("graphmill_http_request_seconds", "Requests and their durations.", labels, registry=None)


class RequestLog:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status = time.perf_counter(), 500

        async def note_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, note_status)
        finally:
            if scope["type"] == "http":
                _record(scope, status, time.perf_counter() - start)


def _record(scope: Scope, status: int, seconds: float) -> None:
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "other"
    route = getattr(scope.get("route"), "path", "other")
    for project in {None, scope.get(PROJECT)}:
        request_seconds(project).labels(method, route, status).observe(seconds)
    fields = {"method": method, "route": route, "status": status, "ms": round(seconds * 1000, 1)}
    if status < 400 and (job_id := scope.get("path_params", {}).get("job_id")):
        fields["job_id"] = job_id
    log.log(logging.DEBUG if route in _PROBES else logging.INFO, "request", extra=fields)
