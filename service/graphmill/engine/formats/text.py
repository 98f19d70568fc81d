"""What the text formats share."""

from pathlib import Path

from graphmill.engine.errors import InvalidGraphError


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidGraphError(f"the file is not UTF-8 text: see byte {error.start}") from None
