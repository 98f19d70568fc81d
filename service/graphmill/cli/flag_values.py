"""Reads the values of flags as people type them. Each error names the flag."""

import json
import re
from pathlib import Path
from typing import Any

from graphmill.engine.errors import InvalidSpecError

_KEEP_DIM = {"?", "_", "*", "-1", "null", "none"}


def json_object(flag: str, source: str) -> dict[str, Any]:
    """Reads JSON text, or the file that it names."""
    inline = source.lstrip().startswith("{")
    where = flag if inline else f"{flag} {source}"
    try:
        # Given bytes, `json` also reads the UTF-16 and byte-order marks that Windows tools write.
        content = json.loads(source if inline else Path(source).read_bytes())
    except OSError as error:
        raise InvalidSpecError(f"{where}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InvalidSpecError(f"{where}: not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise InvalidSpecError(f"{where}: the file must hold one JSON object")
    return content


def target(text: str) -> str | dict[str, Any]:
    """A plain word is the name of a built-in target, unless a file has that name."""
    is_name = re.fullmatch(r"[\w-]{1,64}", text) and not Path(text).is_file()
    return text if is_name else json_object("--target", text)


def shape(flag: str, text: str, *, choices: bool = False) -> tuple[str, list[int | str | None]]:
    """Reads `name:1,3,224`. With `choices`, a dim may also be a name, or `?` to keep it.

    The name ends at the last colon or equals sign, since names such as `input:0` are common.
    """
    match = re.fullmatch(r"(.+)[:=]\s*[\[(]?([^\[\]()]*)[\])]?\s*", text)
    listed = match[2].strip().removesuffix(",") if match else ""
    separator = r"\s*[,xX]\s*|\s+" if re.fullmatch(r"[-0-9?\s,xX]*", listed) else r"\s*,\s*"
    dims = [dim.strip("'\"") for dim in re.split(separator, listed)] if listed else []
    is_valid = [dim.isdecimal() or (choices and (dim.isidentifier() or dim in _KEEP_DIM)) for dim in dims]
    if not match or not all(is_valid):
        example = "its dims, as in x:1,3,?,width" if choices else "whole numbers, as in x:1,3,224,224"
        raise InvalidSpecError(f"{flag}: {text!r} is not a shape: write the input's name and {example}")
    return match[1].strip(), [None if dim.lower() in _KEEP_DIM else number_or_text(dim) for dim in dims]


def pair(flag: str, text: str, example: str) -> tuple[str, str]:
    """Reads `name=value`, or `name:value` if there is no equals sign."""
    name, _, value = text.rpartition("=" if "=" in text else ":")
    if not name.strip() or not value.strip():
        raise InvalidSpecError(f"{flag} {text}: write a name and a value, as in {example}")
    return name.strip(), value.strip()


def number_or_text(text: str) -> int | str:
    return int(text) if text.isdecimal() and len(text) < 100 else text


def words(texts: list[str] | None) -> list[str] | None:
    return " ".join(texts or []).replace(",", " ").split() or None


def setting(text: str) -> tuple[list[str], object]:
    path, equals, value = text.partition("=")
    if not equals:
        raise InvalidSpecError(f"--set {text}: write FIELD=VALUE, as in streams.sync_us=2")
    return path.strip().split("."), _json_or_text(value)


def constant(text: str) -> tuple[str, object]:
    name, value = pair("--constant", text, "sr=16000")
    return name, _json_or_text(value.lower() if value in ("True", "False") else value)


def _json_or_text(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
