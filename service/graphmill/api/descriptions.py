"""Serves what `graphmill inspect` prints. A worker describes each graph on first request."""

import json
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from graphmill.api import problems
from graphmill.api.derive import GraphSource, InputGraph, ResultGraph, StoredGraph
from graphmill.api.downloads import derived_json
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.report.description import Description
from graphmill.engine.spec import FormatName, parse_spec

router = APIRouter(prefix="/v1", tags=["queries"], responses=problems.responses(404, 409))

_Target = Annotated[
    str | None,
    Query(max_length=60_000, description="A built-in target's name, or a target as JSON.", examples=["onnxruntime"]),
]


@router.get("/graphs/{graph_id}/inspect", response_model=Description)
@router.head("/graphs/{graph_id}/inspect", include_in_schema=False)
async def inspect_graph(
    request: Request, graph: StoredGraph, target: _Target = None, format: FormatName | None = None
) -> Response:
    """Inputs, outputs, opsets, op counts, parameters, FLOPs and the largest weights, and what does not fit a target."""
    return await _description(request, graph, target, format)


@router.get("/jobs/{job_id}/input/inspect", response_model=Description)
@router.head("/jobs/{job_id}/input/inspect", include_in_schema=False)
async def inspect_input(
    request: Request, graph: InputGraph, target: _Target = None, format: FormatName | None = None
) -> Response:
    """Describes the graph that a job was given."""
    return await _description(request, graph, target, format)


@router.get("/jobs/{job_id}/result/inspect", response_model=Description)
@router.head("/jobs/{job_id}/result/inspect", include_in_schema=False)
async def inspect_result(request: Request, graph: ResultGraph, target: _Target = None) -> Response:
    """Describes a job's result."""
    return await _description(request, graph, target)


async def _description(request: Request, graph: GraphSource, target: str | None, format: str | None = None) -> Response:
    try:
        given = json.loads(target) if target and target.lstrip().startswith("{") else target
    except (ValueError, RecursionError) as error:
        raise InvalidSpecError(f"target: not valid JSON: {error}") from None
    spec = parse_spec({"target": given, "format": format})
    path = await graph.derive("description", **spec.model_dump(mode="json", include={"target", "format"}))
    return derived_json(request, path)
