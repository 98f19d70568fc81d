"""Identifies the caller of a request, and checks the caller's rights."""

import ipaddress
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphmill.api import problems, requestlog
from graphmill.api.context import Context, Service
from graphmill.api.problems import ApiError
from graphmill.api.proxies import named_hosts
from graphmill.engine.errors import GraphmillError
from graphmill.store import tokens

router = APIRouter(prefix="/v1/session", tags=["access"])
_COOKIE = "graphmill_token"
_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


@dataclass(frozen=True)
class Caller:
    project: str
    can_submit: bool
    tokens_required: bool


def _reader(request: Request, service: Context, bearer: _Bearer) -> Caller:
    if not service.requires_tokens():
        return Caller(tokens.DEFAULT_PROJECT, can_submit=True, tokens_required=False)
    # A browser's own word also holds behind a proxy that changes the `Host` header.
    from_own_page = request.headers.get("sec-fetch-site") == "same-origin" or _is_same_origin(request.headers)
    cookie = request.cookies.get(_COOKIE) if from_own_page else None
    if not (secret := bearer.credentials if bearer else cookie):
        raise ApiError("unauthorized", "this service needs a token, in the header `Authorization: Bearer TOKEN`")
    if (token := tokens.find(service.store, secret)) is None:
        raise ApiError("unauthorized", "the token is unknown or has been revoked")
    request.scope[requestlog.PROJECT] = token.project
    return Caller(token.project, token.can_submit, tokens_required=True)


Reader = Annotated[Caller, Depends(_reader)]


def note_optional_token(request: Request, service: Context, bearer: _Bearer) -> None:
    """For a route that needs no token, but tells the operator more."""
    if bearer and (token := tokens.find(service.store, bearer.credentials)):
        request.scope[requestlog.PROJECT] = token.project


async def _submitter(caller: Reader) -> Caller:
    if not caller.can_submit:
        raise ApiError("forbidden", "this token is read-only")
    return caller


Submitter = Annotated[Caller, Depends(_submitter)]


@router.get("")
async def get_session(caller: Reader) -> Caller:
    """The caller's project and rights."""
    return caller


@router.post("")
async def sign_in(request: Request, response: Response, caller: Reader, bearer: _Bearer) -> Caller:
    """Puts the token in a cookie that scripts cannot read, so that a browser's links and event streams carry it."""
    if bearer and caller.tokens_required:
        # `Origin` shows TLS even behind a proxy that the operator has not named.
        secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https://")
        response.set_cookie(
            _COOKIE, bearer.credentials, path=_cookie_path(request), httponly=True, samesite="strict", secure=secure
        )
    return caller


@router.delete("", status_code=204)
async def sign_out(request: Request, response: Response) -> None:
    """Clears the sign-in cookie."""
    # The browser may have signed in before the proxy reported its prefix.
    for path in dict.fromkeys([_cookie_path(request), "/"]):
        response.delete_cookie(_COOKIE, path=path)


def _cookie_path(request: Request) -> str:
    """Under a path prefix, other applications on the same host must not receive the token."""
    return f"{request.scope.get('root_path', '')}/"


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def _is_same_origin(headers: Headers) -> bool:
    origin = headers.get("origin")
    return origin is None or origin.partition("://")[2].lower() == headers.get("host", "").lower()


class TokenlessGuard:
    """Rejects foreign `Host` and `Origin` headers while the service has no tokens.

    Otherwise a page on another site could control the service through its visitor's browser.
    """

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and (objection := self._objection(scope)):
            try:
                if not await run_in_threadpool(self._service.requires_tokens):
                    raise ApiError("forbidden", objection)
            except GraphmillError as error:
                return await problems.respond(error)(scope, receive, send)
        return await self._app(scope, receive, send)

    def _objection(self, scope: Scope) -> str | None:
        settings, headers = self._service.store.settings, Headers(scope=scope)
        any_host = settings.allow_anonymous and not settings.allowed_hosts
        # A browser on the proxy's machine has the proxy's address, so a forwarded host does not excuse a foreign one.
        for authority in map(str.lower, named_hosts(scope)):
            host = authority if authority.endswith("]") else authority.rsplit(":", 1)[0]
            if not (any_host or is_loopback(host) or host in settings.allowed_hosts):
                return f"without tokens, the Host {host!r} is refused unless it is in GRAPHMILL_ALLOWED_HOSTS"
        if not _is_same_origin(headers):
            return f"without tokens, requests from the Origin {headers['origin']!r} are refused"
        return None


class NoStoreByDefault:
    """Keeps a project's data out of browsers' and proxies' caches, where it would outlast signing out."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def add_header(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).setdefault("Cache-Control", "no-store")
            await send(message)

        await self._app(scope, receive, add_header)
