"""Exit statuses, and errors as a terminal shows them."""

from graphmill.engine.errors import GraphmillError

FAILED = 1
USAGE = 2
UNAVAILABLE = 3
DENIED = 4

_STATUS_BY_CODE = {
    "invalid_spec": USAGE,
    "invalid_request": USAGE,
    "invalid_settings": USAGE,
    "unreachable": UNAVAILABLE,
    "unavailable": UNAVAILABLE,
    "queue_full": UNAVAILABLE,
    "bad_response": UNAVAILABLE,
    "unauthorized": DENIED,
    "forbidden": DENIED,
}


def status_for(code: str) -> int:
    return _STATUS_BY_CODE.get(code, FAILED)


def code_of(error: GraphmillError | OSError) -> str:
    return error.code if isinstance(error, GraphmillError) else "file_error"


def status_of(error: GraphmillError | OSError) -> int:
    return status_for(code_of(error))


def describe(error: GraphmillError | OSError) -> str:
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}")
    return printable(str(error))


def printable(text: str) -> str:
    """Makes text safe to print. Names come from untrusted files, and could hold terminal control codes."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)
