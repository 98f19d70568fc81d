"""Reads the file of a text format."""

from pathlib import Path

from graphmill.engine.errors import InvalidGraphError


def read_text(path: Path) -> str:
    """Returns the content of a UTF-8 file, without its byte order mark."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidGraphError(f"the file is not UTF-8 text: see byte {error.start}") from None
