"""Protobuf text without a schema.

Each release of GE and TensorFlow adds fields, attribute kinds and enum names. A parser that was given their schemas
would drop the first two and refuse the last, so we nest the protobuf library's tokens ourselves.
"""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import text_format

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.formats.text import read_text

_MAX_DEPTH = 80
_CLOSERS = {"{": "}", "<": ">"}
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}
_Item = TypeVar("_Item")


class Message:
    """Fields by name, each a list of messages, bytes (quoted), or numbers, booleans and enum names (bare).

    An accessor raises ValueError if the field holds another kind of thing.
    """

    __slots__ = ("fields", "line")

    def __init__(self, line: int = 1) -> None:
        self.fields: dict[str, list[Any]] = {}
        self.line = line

    def __contains__(self, field: str) -> bool:
        return field in self.fields

    def all(self, field: str, kind: type[_Item]) -> list[_Item]:
        items = self.fields.get(field, [])
        if not all(isinstance(item, kind) for item in items):
            raise ValueError(f"its field {field!r} holds the wrong kind of value")
        return items

    def last(self, field: str, default: _Item) -> _Item:
        return (self.all(field, type(default)) or [default])[-1]

    def children(self, field: str) -> list["Message"]:
        return self.all(field, Message)

    def child(self, field: str) -> "Message":
        return self.last(field, Message(self.line))

    def texts(self, field: str) -> list[str]:
        return [item.decode() for item in self.all(field, bytes)]

    def text(self, field: str) -> str:
        return self.last(field, b"").decode()

    def entries(self, field: str) -> dict[str, "Message"]:
        """A map field."""
        return {entry.text("key"): entry.child("value") for entry in self.children(field)}

    def plain(self, *without: str) -> dict[str, Any]:
        """As JSON data. A field that occurs once is not a list."""
        return {
            field: plain(items[0]) if len(items) == 1 else [plain(item) for item in items]
            for field, items in self.fields.items()
            if field not in without
        }


def plain(item: Any) -> Any:
    if isinstance(item, Message):
        return item.plain()
    if not isinstance(item, bytes):
        return item
    try:
        return item.decode()
    except UnicodeDecodeError:
        return {"base64": b64encode(item).decode()}


@contextmanager
def reading(message: Message, what: str) -> Iterator[None]:
    """Says where a field was not as expected."""
    try:
        yield
    except ValueError as error:
        names = "".join(f" {name.decode(errors='replace')!r}" for name in _names(message))
        raise InvalidGraphError(f"line {message.line}: {what}{names}: {error}") from None


def _names(message: Message) -> list[bytes]:
    return [name for name in message.fields.get("name", [])[:1] if isinstance(name, bytes)]


def read_message(path: Path) -> Message:
    parser = _Parser(read_text(path))
    try:
        return parser.message("", 0)
    except text_format.ParseError as error:
        cause = str(error).rpartition("': ")[2]
        raise InvalidGraphError(f"line {error.GetLine()} is not protobuf text: {cause[:200]}") from None


class _Parser:
    def __init__(self, text: str) -> None:
        self.line = 0
        self.tokens = text_format.Tokenizer(self.counted(text.split("\n")))

    def counted(self, lines: list[str]) -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            self.line = number
            yield line

    def message(self, closer: str, depth: int) -> Message:
        tokens, message = self.tokens, Message(self.line)
        if depth > _MAX_DEPTH:
            raise LimitExceededError(f"line {self.line}: messages are nested more than {_MAX_DEPTH} deep")
        if closer:
            tokens.NextToken()
        while tokens.token != closer:
            if tokens.AtEnd():
                raise InvalidGraphError(f"the file ends inside the message that opens at line {message.line}")
            field = tokens.ConsumeIdentifier()
            items = message.fields.setdefault(field, [])
            if tokens.token not in ("{", "<", "[", ""):
                tokens.Consume(":")
            if tokens.TryConsume("["):
                while not tokens.TryConsume("]"):
                    items.append(self.item(depth))
                    tokens.TryConsume(",")
            else:
                items.append(self.item(depth))
            if not items:  # `field: []` says the same as leaving it out
                del message.fields[field]
            if tokens.token in (",", ";"):
                tokens.NextToken()
        tokens.NextToken()
        return message

    def item(self, depth: int) -> Any:
        tokens = self.tokens
        token = tokens.token
        if token in _CLOSERS:
            return self.message(_CLOSERS[token], depth + 1)
        if token.startswith(('"', "'")):
            return tokens.ConsumeByteString()
        if token.lstrip("-").isdigit() or token.startswith("0x"):
            return -0.0 if token == "-0" and tokens.TryConsume(token) else tokens.ConsumeInteger()
        if token.isidentifier() and token.lower() not in ("inf", "infinity", "nan"):
            return _BOOLEANS.get(token, tokens.ConsumeIdentifier())
        if not token:
            raise InvalidGraphError(f"the file ends in the middle of a field, at line {self.line}")
        return tokens.ConsumeFloat()
