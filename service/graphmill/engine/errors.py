"""Errors that the input causes. Each has a stable code, and a message that names the cause."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any

_NAMES_COMPARED = 20_000
_PLAIN_WORDS = {
    r"Extra inputs are not permitted": "unknown key",
    r"Field required": "missing",
    r"Value error, ": "",
    r"\w+ should have at least 1 .*": "must not be empty",
    r"\w+ should have (at \w+ \d+ \w+).*": r"must have \1",
    r"Input should be (a valid dictionary|an object).*": "must be an object",
    r"Input should be a valid integer.*": "must be a whole number",
    r"Input should be a valid boolean.*": "must be true or false",
    r"Input should be a valid string.*": "must be text",
    r"Input should be a valid (list|array).*": "must be a list",
    r"Input should be a valid (\w+).*": r"must be a \1",
    r"(Input|String) should ": "must ",
}
"""How pydantic's messages start, and what users read instead. The first that matches counts."""


class GraphmillError(Exception):
    """The job cannot be done as asked. Trying again would fail in the same way."""

    code = "failed"


class InvalidGraphError(GraphmillError):
    """The graph, or a file that came with it, cannot be read or is not well formed."""

    code = "invalid_graph"


class InvalidProfileError(GraphmillError):
    """The profile cannot be read, or belongs to another graph."""

    code = "invalid_profile"


class InvalidSpecError(GraphmillError):
    """The spec is malformed, or asks for something that this graph does not allow."""

    code = "invalid_spec"


class LimitExceededError(GraphmillError):
    """The job exceeds a documented limit."""

    code = "limit_exceeded"


class VerificationError(GraphmillError):
    """The result disagrees with the original, and no correct result could be made instead."""

    code = "verification_failed"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Returns the end of a message that suggests the nearest of the known names, or nothing if none is near."""
    nearest = get_close_matches(name, list(islice(known, _NAMES_COMPARED)), 1)
    return "".join(f"; did you mean {match!r}?" for match in nearest)


def cause_of(fault: Mapping[str, Any]) -> str:
    """Returns what one of pydantic's errors says, without the names of its classes and its steps."""
    message: str = fault["msg"]
    for start, plain in _PLAIN_WORDS.items():
        if found := re.match(start, message):
            return found.expand(plain) + message[found.end() :]
    return message


def describe_faults(faults: Iterable[Mapping[str, Any]], *within: str) -> str:
    """Returns pydantic's errors as one line that names each field."""
    return "; ".join(f"{'.'.join(map(str, (*within, *one['loc']))) or 'body'}: {cause_of(one)}" for one in faults)
