"""Turns every error into an RFC 9457 problem document."""

import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import iter_route_contexts
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from graphmill.api.context import is_from_operator
from graphmill.documents import Problem
from graphmill.engine.errors import GraphmillError, describe_faults
from graphmill.store.errors import UnavailableError

log = logging.getLogger(__name__)
MEDIA_TYPE = "application/problem+json"

# Any other code is a fault of the input, and gives 422.
_STATUS_BY_CODE = {
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "damaged_blob": 410,
    "too_large": 413,
    "unsupported_media_type": 415,
    "range_not_satisfiable": 416,
    "queue_full": 429,
    "unavailable": 503,
}
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    413: {"Connection": "close"},
    429: {"Retry-After": "5"},
    503: {"Retry-After": "2", "Connection": "close"},
}


class ApiError(GraphmillError):
    """An error with a code that is chosen where it is raised."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
        self.code = code


def responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Declares these error responses in the OpenAPI document."""
    content = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    return {status: {"description": HTTPStatus(status).phrase, "content": content} for status in statuses}


def respond(error: Exception, *, to_operator: bool = False) -> JSONResponse:
    match error:
        case GraphmillError():
            status = _STATUS_BY_CODE.get(error.code, 422)
            if status == 503:
                log.warning("%s", error)
            detail = error.summary if isinstance(error, UnavailableError) and not to_operator else str(error)
            return _problem(status, error.code, detail, _HEADERS_BY_STATUS.get(status))
        case RequestValidationError():
            return _problem(422, "invalid_request", describe_faults(error.errors()))
        case HTTPException():
            return _problem(error.status_code, HTTPStatus(error.status_code).name.lower(), error.detail, error.headers)
        case ClientDisconnect():
            return _problem(422, "invalid_request", "the request was cut off")
        case _:
            return _problem(500, "internal_error", "a fault in graphmill; the server's log has the cause")


def install(app: FastAPI) -> None:
    async def handle(request: Request, error: Exception) -> JSONResponse:
        response = respond(error, to_operator=is_from_operator(request))
        if response.status_code == 405:
            # Each method is a route of its own, and the router names only the first whose path matches.
            path = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
            routes = (route for route in iter_route_contexts(app.routes) if route.path_regex.match(path))
            response.headers["Allow"] = ", ".join(sorted({name for route in routes for name in route.methods or ()}))
        return response

    for kind in (GraphmillError, RequestValidationError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, handle)


def _problem(status: int, code: str, detail: str, headers: Mapping[str, str] | None = None) -> JSONResponse:
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, code=code)
    return JSONResponse(problem.model_dump(), status, headers, MEDIA_TYPE)
