"""Serves graph layouts. A worker computes each on first request, so a job that nobody views costs nothing extra."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response

from graphmill.api import problems
from graphmill.api.derive import GraphSource, InputGraph, ResultGraph, StoredGraph
from graphmill.api.downloads import derived_json
from graphmill.engine.inspect.drawing.elements import Grouping, Layout
from graphmill.engine.spec import FormatName

router = APIRouter(prefix="/v1", tags=["layouts"], responses=problems.responses(404, 409))

_GROUP = Query(description="How a large graph is split into views. `order` groups consecutive nodes.")
_Unpartitioned = Annotated[Literal["scope", "order"], _GROUP]


@router.get("/graphs/{graph_id}/layout", response_model=Layout)
@router.head("/graphs/{graph_id}/layout", include_in_schema=False)
async def graph_layout(
    request: Request, graph: StoredGraph, group: _Unpartitioned = "scope", format: FormatName | None = None
) -> Response:
    """Boxes and edges to draw, as nested views. Fields at their default are left out."""
    return await _layout(request, graph, group, format)


@router.get("/jobs/{job_id}/input/layout", response_model=Layout)
@router.head("/jobs/{job_id}/input/layout", include_in_schema=False)
async def input_layout(
    request: Request, graph: InputGraph, group: _Unpartitioned = "scope", format: FormatName | None = None
) -> Response:
    """The layout of the graph that a job was given."""
    return await _layout(request, graph, group, format)


@router.get("/jobs/{job_id}/result/layout", response_model=Layout)
@router.head("/jobs/{job_id}/result/layout", include_in_schema=False)
async def result_layout(request: Request, graph: ResultGraph, group: Annotated[Grouping, _GROUP] = "scope") -> Response:
    """The layout of a job's result. With `cluster`, the first view is the graph of its partition's clusters."""
    return await _layout(request, graph, group)


async def _layout(request: Request, graph: GraphSource, group: Grouping, format: str | None = None) -> Response:
    path = await graph.derive("layout", group=group, format=format)
    return derived_json(request, path)
