"""Reads graph JSON, and dagbench's task graphs, which list tasks and dependencies separately."""

from math import ceil
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import ErrorDetails, from_json

from graphmill.engine.errors import InvalidGraphError, cause_of, did_you_mean
from graphmill.engine.formats.detect import read_text
from graphmill.engine.formats.graph_json.builder import build_model
from graphmill.engine.formats.graph_json.schema import GRAPH
from graphmill.engine.ir import Model
from graphmill.engine.job import JobFiles, Limits

_Amount = Annotated[float, Field(ge=0, lt=2**62, strict=True)]


def load(files: JobFiles, limits: Limits) -> Model:
    try:
        document = from_json(read_text(files.model))
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", "it is nested too deep")
        raise InvalidGraphError(f"the file cannot be read as JSON: {cause}") from None
    if isinstance(document, dict) and "task_graph" in document and "nodes" not in document:
        document = _from_task_graph(document)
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
    cause = "unknown key; your own data goes in attrs" if fault["type"] == "extra_forbidden" else cause_of(fault)
    return f"{owner}: {'.'.join(path)}: {cause}"


class _ListedTask(BaseModel):
    name: str
    cost: _Amount


class _Dependency(BaseModel):
    source: str
    target: str
    size: _Amount = 0


class _TaskGraph(BaseModel):
    tasks: list[_ListedTask]
    dependencies: list[_Dependency]


class _TaskFile(BaseModel):
    name: str | None = None
    task_graph: _TaskGraph


def _from_task_graph(document: dict[str, Any]) -> dict[str, Any]:
    """Returns a task graph as graph JSON.

    Costs are read as microseconds. Each dependency gets its own output port, whose size in bytes is the dependency's.
    """
    try:
        parsed = _TaskFile.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InvalidGraphError(f"{'.'.join(map(str, fault['loc']))}: {cause_of(fault)}") from None
    nodes: list[dict[str, Any]] = [
        {"name": task.name, "op": "Task", "cost_us": task.cost, "inputs": [], "outputs": []}
        for task in parsed.task_graph.tasks
    ]
    named = {node["name"]: node for node in nodes}
    for number, edge in enumerate(parsed.task_graph.dependencies):
        for name in (edge.source, edge.target):
            if name not in named:
                where = f"task_graph.dependencies.{number}"
                raise InvalidGraphError(f"{where}: there is no task {name!r}{did_you_mean(name, list(named))}")
        ports = named[edge.source]["outputs"]
        named[edge.target]["inputs"].append(f"{edge.source}:{len(ports)}")
        ports.append({"dtype": "uint8", "shape": [ceil(edge.size)]})
    return {"name": parsed.name, "nodes": nodes}
