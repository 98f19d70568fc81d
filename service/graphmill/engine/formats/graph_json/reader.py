"""Reads graph JSON."""

from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails, from_json

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.formats.graph_json.builder import build_model
from graphmill.engine.formats.graph_json.schema import GRAPH
from graphmill.engine.formats.graph_json.task_graph import as_graph_json
from graphmill.engine.formats.text import read_text
from graphmill.engine.ir import Model
from graphmill.engine.job import JobFiles, Limits


def load(files: JobFiles, limits: Limits) -> Model:
    try:
        document = from_json(read_text(files.model))
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", "it is nested too deep")
        raise InvalidGraphError(f"the file cannot be read as JSON: {cause}") from None
    if isinstance(document, dict) and "task_graph" in document and "nodes" not in document:
        document = as_graph_json(document)
    return from_document(document, limits)


def from_document(document: Any, limits: Limits | None = None) -> Model:
    """Returns the model that a parsed graph JSON document describes."""
    if not isinstance(document, dict) or "nodes" not in document:
        raise InvalidGraphError('graph JSON is an object with a list of "nodes"')
    try:
        record = GRAPH.validate_python({key: item for key, item in document.items() if key != "$schema"})
    except ValidationError as error:
        raise InvalidGraphError(_describe(error.errors()[0], document)) from None
    return build_model(record, limits or Limits())


def _describe(fault: ErrorDetails, document: Any) -> str:
    """Returns a message that names the innermost node containing the error, and the field within that node."""
    owner, path, item = "the graph", list[str](), document
    for step in fault["loc"]:
        if not isinstance(item, dict | list):
            break  # the remaining steps name the members of a union
        item = item.get(step) if isinstance(item, dict) else item[step] if isinstance(step, int) else None
        path.append(str(step))
        if path[-2:-1] == ["nodes"] and isinstance(item, dict) and item.get("name") and isinstance(item["name"], str):
            owner, path = f"node {item['name']!r}", []
    cause = "unknown key; your own data goes in attrs" if fault["type"] == "extra_forbidden" else fault["msg"]
    return f"{owner}: {'.'.join(path)}: {cause}"
