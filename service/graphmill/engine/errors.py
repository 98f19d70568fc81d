"""Errors that the input causes. Each has a stable code, and a message that names the cause."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import islice

_NAMES_COMPARED = 20_000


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
