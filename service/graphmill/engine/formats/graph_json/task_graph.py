"""Converts dagbench's task graphs, which list tasks and dependencies separately, to graph JSON."""

from math import ceil
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from graphmill.engine.errors import InvalidGraphError, did_you_mean

_Amount = Annotated[float, Field(ge=0, lt=2**62, strict=True)]


class _Task(BaseModel):
    name: str
    cost: _Amount


class _Dependency(BaseModel):
    source: str
    target: str
    size: _Amount = 0


class _TaskGraph(BaseModel):
    tasks: list[_Task]
    dependencies: list[_Dependency]


class _TaskFile(BaseModel):
    name: str | None = None
    task_graph: _TaskGraph


def as_graph_json(document: dict[str, Any]) -> dict[str, Any]:
    """Returns a task graph as graph JSON.

    Costs are read as microseconds. Each dependency gets its own output port, whose size in bytes is the dependency's.
    """
    try:
        parsed = _TaskFile.model_validate(document)
    except ValidationError as error:
        fault = error.errors()[0]
        cause = "Input should be an object" if fault["type"] == "model_type" else fault["msg"]
        raise InvalidGraphError(f"{'.'.join(map(str, fault['loc']))}: {cause}") from None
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
