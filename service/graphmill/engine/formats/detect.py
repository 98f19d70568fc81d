"""Detects the format of a file from its first bytes, and reads the text of those that are not binary."""

import re
from pathlib import Path

from graphmill.engine.errors import InvalidGraphError

_HEAD_BYTES = 2**16
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_LENGTH = rb"[\x80-\xff]{0,4}[\x00-\x7f]"
_SAVED_MODEL = "a TensorFlow SavedModel: freeze it to a GraphDef (`convert_variables_to_constants_v2`) and send that"
_BINARY_SAVED_MODEL = rb"\x08\x01\x12%b(?:\x0a%b[\x0a\x12\x22\x2a]|\x12%b\x0a)" % ((_LENGTH,) * 3)
"""A schema version, and then a meta graph that opens with its description or its GraphDef."""
_UNSUPPORTED_FILES = {
    rb"version https://git-lfs": "a Git LFS pointer, not the model itself: run `git lfs pull`",
    rb"graphmill folder\n": "a folder of models, which only a job takes: upload one of them to look at its graph",
    rb"PK\x03\x04": "a zip archive (a PyTorch or Keras checkpoint, perhaps): unpack it, or export it to ONNX",
    rb"\x1f\x8b": "gzip-compressed: unpack it first",
    rb"\x80[\x02-\x05]": "a Python pickle: export the model to ONNX",
    rb"\x89HDF": "an HDF5 file: export the model to ONNX",
    rb"....TFL3": "a TensorFlow Lite model: convert it to ONNX",
    rb"....ORTM": "in ONNX Runtime's own .ort format: use the .onnx file that it was made from",
    _BINARY_SAVED_MODEL: _SAVED_MODEL,
    rb"\s*(?:saved_model_schema_version|meta_graphs)\b": _SAVED_MODEL,
    rb"\xff\xfe|\xfe\xff": "UTF-16 text: save it as UTF-8",
    rb"\s*<(?i:!doctype|html)": "a web page: the download fetched the page instead of the model",
}
_GE_ONNX = re.compile(r"""producer_name\s*:\s*["']GE["']|op_type\s*:\s*["']ge:""")
_STRING = re.compile(r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'""")
_TEXT_FORMATS = {
    "json": r"[{\[]",
    "onnxtxt": r"<\s*\w+\s*:|(\w+|\"[^\"]*\")\s*\(",
    "tensorflow": r"(node|versions|library)\s*:?\s*[{<\[]",
}


def detect_format(path: Path) -> str:
    """Returns a key of `formats.READERS`. For a file that cannot be read, the error says what the file seems to be."""
    head = _read_head(path)
    if not head.strip():
        raise InvalidGraphError("the model file is empty")
    for signature, description in _UNSUPPORTED_FILES.items():
        if re.match(signature, head, re.DOTALL):
            raise InvalidGraphError(f"the file is {description}")
    if _opens_with_node(head):
        return "tensorflow"
    if _CONTROL_BYTE.search(head[:512]):
        return "onnx"
    text = re.sub(r"(?<![^\r\n])[ \t]*#[^\r\n]*", "", head.decode("utf-8-sig", "replace")).lstrip()
    for name, opening in _TEXT_FORMATS.items():
        if re.match(opening, text):
            return name
    if re.match(r"\w+\s*[:{<]", text) and (found := _protobuf_text_format(text)):
        return found
    raise InvalidGraphError(f"the file is not an ONNX model or any other known format: it begins with {text[:40]!r}")


def is_binary_graph_def(path: Path) -> bool:
    """Tells the two forms of a GraphDef apart, for a file that is known to be one."""
    head = _read_head(path)
    if re.match(_BINARY_SAVED_MODEL, head):
        raise InvalidGraphError(f"the file is {_SAVED_MODEL}")
    return _opens_with_node(head) or bool(head[:1] in b'\x12\x18"' and _CONTROL_BYTE.search(head[:512]))


def _read_head(path: Path) -> bytes:
    if path.is_dir() and any(path.glob("saved_model.pb*")):
        raise InvalidGraphError(f"the folder is {_SAVED_MODEL}")
    try:
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise InvalidGraphError(f"cannot read {path.name}: {error.strerror}") from None


def _opens_with_node(head: bytes) -> bool:
    """Returns whether the file opens as a binary GraphDef does: with a node, its name and then its op.

    No ONNX model does so, because its field 1 is a number. Text may open with line feeds, which are the same byte as
    the tags of a node and of its name, but it never holds the op's tag.
    """
    return re.match(rb"\x0a" + _LENGTH + rb"\x0a" + _LENGTH + rb"[^\x00-\x1f]+\x12", head) is not None


def _protobuf_text_format(text: str) -> str | None:
    """Tells ONNX text from GE text. Both have a `graph` field, and their fields may come in any order."""
    if _GE_ONNX.search(text):
        return "ge_onnx"
    fields = _STRING.sub('""', text)
    if re.search(r"\bop\s*:?\s*[{<]", fields):
        return "ge_proto"
    if re.search(r"\b(ir_version|producer_name|producer_version|opset_import|graph)\s*[:{<]", fields):
        return "textproto"
    return None


def read_text(path: Path) -> str:
    """Returns the content of a UTF-8 file, without its byte order mark."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidGraphError(f"the file is not UTF-8 text: see byte {error.start}") from None
