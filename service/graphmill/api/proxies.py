"""Lets routes see the address that the user sees, when a trusted proxy stands in between."""

import ipaddress
import re
from collections.abc import Sequence

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphmill.api import problems
from graphmill.store.errors import InvalidRequestError

_HOST_AS_SENT = "graphmill.host_as_sent"
# These values end up in links, cookies and the `/docs` page.
_FORMS = {
    "X-Forwarded-Proto": re.compile(r"https?", re.IGNORECASE),
    "X-Forwarded-Host": re.compile(r"[\w.:\[\]-]+", re.ASCII),
    "X-Forwarded-Prefix": re.compile(r"(/[\w.~%@+-]+)*/?", re.ASCII),
}
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class ForwardedHeaders:
    """Applies the scheme, host and path prefix that a trusted proxy reports. Other peers' reports are ignored."""

    def __init__(self, app: ASGIApp, proxies: Sequence[ipaddress.IPv4Network | ipaddress.IPv6Network]) -> None:
        self._app, self._proxies = app, proxies

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not self._is_trusted(scope):
            return await self._app(scope, receive, send)
        try:
            scope = _as_the_user_sent_it(scope)
        except InvalidRequestError as error:
            return await problems.respond(error)(scope, receive, send)

        async def prefix_location(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if headers.get("location", "").startswith("/"):
                    headers["location"] = scope["root_path"] + headers["location"]
            await send(message)

        return await self._app(scope, receive, prefix_location)

    def _is_trusted(self, scope: Scope) -> bool:
        peer = scope["client"]
        return peer is not None and any(ipaddress.ip_address(peer[0]) in network for network in self._proxies)


def named_hosts(scope: Scope) -> list[str]:
    """Returns the request's `Host` header, and the one that it had before a proxy's report replaced it."""
    host = Headers(scope=scope).get("host", "localhost")
    return [host, scope.get(_HOST_AS_SENT, host)]


def _as_the_user_sent_it(scope: Scope) -> Scope:
    scope = dict(scope)
    headers = MutableHeaders(scope=scope)
    scheme, host, prefix = (_reported(headers, name) for name in _FORMS)
    scope["scheme"] = scheme.lower() or scope["scheme"]
    scope[_HOST_AS_SENT] = headers.get("host", "localhost")
    headers["host"] = (host or scope[_HOST_AS_SENT]).removesuffix(_DEFAULT_PORTS[scope["scheme"]])
    scope["root_path"] = prefix.rstrip("/")
    scope["path"] = scope["root_path"] + scope["path"]
    scope["raw_path"] = scope["root_path"].encode() + scope["raw_path"]
    return scope


def _reported(headers: Headers, name: str) -> str:
    """Returns the header's first value, which in a chain of proxies is from the one nearest to the user."""
    value = headers.get(name, "").partition(",")[0].strip()
    if value and not _FORMS[name].fullmatch(value):
        raise InvalidRequestError(f"the proxy sent an invalid {name} header: {value!r}")
    return value
