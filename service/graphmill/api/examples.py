"""A `curl` command for each route of the OpenAPI document, from the examples of its parameters."""

import shlex
from typing import Any
from urllib.parse import urlencode

_SERVER = "localhost:8000"


def add_commands(document: dict[str, Any]) -> None:
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            command = shlex.join(["curl", *_arguments(method.upper(), path, operation)])
            operation["description"] += f"\n\n```\n{command}\n```"


def _arguments(method: str, path: str, operation: dict[str, Any]) -> list[str]:
    values: dict[str, dict[str, Any]] = {"path": {}, "query": {}}
    for parameter in operation.get("parameters", ()):
        if parameter.get("required") or parameter["name"] == "wait":
            values[parameter["in"]][parameter["name"]] = parameter["schema"]["examples"][0]
    url = f"{_SERVER}{path.format_map(values['path'])}?{urlencode(values['query'], doseq=True)}".removesuffix("?")
    if "requestBody" in operation:
        return ["-F", "data=@weights.bin" if path.endswith("/data") else "model=@example.onnx", url]
    return [url] if method == "GET" else ["-X", method, url]
