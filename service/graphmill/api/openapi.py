"""Serves the OpenAPI document, with a `curl` command for each route that works at the caller's address."""

import shlex
from copy import deepcopy
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from graphmill.api.context import Context

router = APIRouter(include_in_schema=False)
PATH = "/openapi.json"
_TOKEN_HEADER = '-H "Authorization: Bearer $TOKEN"'


@router.get(PATH)
def get_openapi(request: Request, service: Context) -> Response:
    document = request.app.openapi()
    server, paths, has_tokens = (
        str(request.base_url).rstrip("/"),
        deepcopy(document["paths"]),
        service.requires_tokens(),
    )
    for path, operations in paths.items():
        for method, operation in operations.items():
            curl = f"curl {_TOKEN_HEADER}" if has_tokens and "security" in operation else "curl"
            arguments = shlex.join(_arguments(method.upper(), server, path, operation))
            operation["description"] += f"\n\n```\n{curl} {arguments}\n```"
    prefix = request.scope.get("root_path")
    return JSONResponse(document | {"paths": paths} | ({"servers": [{"url": prefix}]} if prefix else {}))


def _arguments(method: str, server: str, path: str, operation: dict[str, Any]) -> list[str]:
    values: dict[str, dict[str, Any]] = {"path": {}, "query": {}}
    for parameter in operation.get("parameters", ()):
        if parameter.get("required") or parameter["name"] == "wait":
            values[parameter["in"]][parameter["name"]] = parameter["schema"]["examples"][0]
    url = f"{server}{path.format_map(values['path'])}?{urlencode(values['query'], doseq=True)}".removesuffix("?")
    if "requestBody" in operation:
        return ["-F", "data=@weights.bin" if path.endswith("/data") else "model=@example.onnx", url]
    return [url] if method == "GET" else ["-X", method, url]
