"""Parses protobuf text without a schema.

Each release of GE and TensorFlow adds fields, attribute kinds and enum names. A parser with a fixed schema would drop
new fields and attribute kinds, and refuse new enum names. This module builds messages from the protobuf library's
tokens instead.
"""

from base64 import b64encode
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf import text_format

from graphmill.engine.errors import InvalidGraphError, LimitExceededError
from graphmill.engine.formats.detect import read_text

_MAX_DEPTH = 80
_CLOSERS = {"{": "}", "<": ">"}
_BOOLEANS = {"true": True, "True": True, "false": False, "False": False}
_Item = TypeVar("_Item")
Record = dict[str, Any]


class TextMessage:
    """A parsed message, which maps each field name to a list of items.

    An item is a message, bytes (quoted in the file), a number, a boolean or an enum name. An accessor raises ValueError
    if the field holds another kind of item than it expects.
    """

    __slots__ = ("fields", "line")

    def __init__(self, line: int | None = 1) -> None:
        self.fields: dict[str, list[Any]] = {}
        self.line = line
        """None if the message was decoded from a binary file."""

    def __contains__(self, field: str) -> bool:
        return field in self.fields

    def all(self, field: str, kind: type[_Item]) -> list[_Item]:
        items = self.fields.get(field, [])
        if not all(isinstance(item, kind) for item in items):
            raise ValueError(f"its field {field!r} holds the wrong kind of value")
        return items

    def last(self, field: str, default: _Item) -> _Item:
        return (self.all(field, type(default)) or [default])[-1]

    def children(self, field: str) -> list["TextMessage"]:
        return self.all(field, TextMessage)

    def child(self, field: str) -> "TextMessage":
        return self.last(field, TextMessage(self.line))

    def texts(self, field: str) -> list[str]:
        return [item.decode() for item in self.all(field, bytes)]

    def text(self, field: str) -> str:
        return self.last(field, b"").decode()

    def entries(self, field: str) -> dict[str, "TextMessage"]:
        """Returns the entries of a map field by key."""
        return {entry.text("key"): entry.child("value") for entry in self.children(field)}

    def to_plain(self, *without: str) -> dict[str, Any]:
        """Returns the fields, except those named, as JSON data. A field that occurs once is not put in a list."""
        return {
            field: to_plain(items[0]) if len(items) == 1 else [to_plain(item) for item in items]
            for field, items in self.fields.items()
            if field not in without
        }


def to_plain(item: Any) -> Any:
    """Returns an item as JSON data. Bytes that are not UTF-8 become a base64 object."""
    if isinstance(item, TextMessage):
        return item.to_plain()
    if not isinstance(item, bytes):
        return item
    try:
        return item.decode()
    except UnicodeDecodeError:
        return {"base64": b64encode(item).decode()}


def attribute_item(kind: str, item: Any) -> Any:
    """Returns one item of an attribute as JSON data. `kind` is the field that holds it, such as `f` for a float."""
    if kind == "f" and isinstance(item, int):
        return float(item)
    return {kind: to_plain(item)} if isinstance(item, TextMessage) else to_plain(item)


def read_attribute(value: TextMessage, read_item: Callable[[str, Any], Any] = attribute_item) -> Any:
    """Returns an attribute of GE or TensorFlow, which holds one item or a list of them."""
    for kind, items in value.fields.items():
        if kind == "list":
            listed = value.child(kind).fields
            return [read_item(inner, item) for inner in listed if inner != "val_type" for item in listed[inner]]
        return read_item(kind, items[-1]) if items else None
    return None


@contextmanager
def locate_errors(message: TextMessage, what: str) -> Iterator[None]:
    """Turns a ValueError into an InvalidGraphError that gives the message's line and name."""
    try:
        yield
    except ValueError as error:
        given = message.fields.get("name", [])[:1]
        names = "".join(f" {name.decode(errors='replace')!r}" for name in given if isinstance(name, bytes))
        place = "" if message.line is None else f"line {message.line}: "
        raise InvalidGraphError(f"{place}{what}{names}: {error}") from None


def read_message(path: Path) -> TextMessage:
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

    def message(self, closer: str, depth: int) -> TextMessage:
        tokens, message = self.tokens, TextMessage(self.line)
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
            if not items:  # `field: []` means the same as omitting the field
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
