"""A graph's description, layout and constants. A worker computes each on first request."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from graphmill.api.derive import RequestedGraph
from graphmill.api.downloads import derived_json
from graphmill.engine.errors import InvalidSpecError
from graphmill.engine.inspect.drawing.elements import GraphLayout, Grouping
from graphmill.engine.inspect.index.answers import Constant, ConstantList
from graphmill.engine.report.description import ModelDescription
from graphmill.engine.spec import parse_spec
from graphmill.engine.spec.interface import InterfaceSpec
from graphmill.store.errors import InvalidRequestError

router = APIRouter()

_Target = Annotated[
    str | None, Query(max_length=60_000, description="A built-in target's name, or a target as JSON.", examples=["qnn"])
]
_Spec = Annotated[
    str, Query(max_length=60_000, description="A job's spec, whose target, inputs and outputs apply.", examples=["{}"])
]
_GROUP = Query(description="How a large graph is split into views. `order` groups consecutive nodes.")
_Name = Annotated[str, Query(description="The name of the constant, or of its node.", examples=["head_b"])]
_Reader = Annotated[str | None, Query(description="A node that reads it, if two subgraphs use the same name.")]


@router.get("/inspect", tags=["queries"], response_model=ModelDescription)
@router.head("/inspect", include_in_schema=False)
async def inspect(request: Request, graph: RequestedGraph, target: _Target = None, spec: _Spec = "{}") -> Response:
    """Inputs, outputs, opsets, op counts, parameters, FLOPs and the largest weights, and what does not fit a target."""
    try:
        given = json.loads(target) if target and target.lstrip().startswith("{") else target
    except (ValueError, RecursionError) as error:
        raise InvalidSpecError(f"target: not valid JSON: {error}") from None
    parsed = parse_spec(spec)
    options = (parse_spec({"target": given}) if given else parsed).model_dump(mode="json", include={"target"})
    options |= parsed.model_dump(mode="json", include=set(InterfaceSpec.model_fields), exclude_defaults=True)
    return derived_json(request, await graph.derive("description", **options))


@router.get("/layout", tags=["layouts"], response_model=GraphLayout)
@router.head("/layout", include_in_schema=False)
async def layout(request: Request, graph: RequestedGraph, group: Annotated[Grouping, _GROUP] = "scope") -> Response:
    """Boxes and edges to draw, as nested views. Fields at their default are left out.

    For a job's result, `group=cluster` makes the first view the graph of its partition's clusters.
    """
    if group == "cluster" and graph.result is None:
        raise InvalidRequestError("group: only a job's result has clusters")
    return derived_json(request, await graph.derive("layout", group=group))


@router.get("/constant", tags=["queries"])
async def constant(graph: RequestedGraph, name: _Name, reader: _Reader = None) -> Constant:
    """The values of a small constant. For a large one: its first values, range, share of zeros and histogram."""
    constants = await run_in_threadpool(_cached_constants, await graph.derive("constants"))
    position = await run_in_threadpool(constants.position_of, name, reader)
    if (listed := constants.items[position]).is_complete:
        return listed.constant
    path = await graph.derive("constants", position=position)
    return Constant.model_validate_json(await run_in_threadpool(path.read_bytes))


@lru_cache(maxsize=4)
def _cached_constants(path: Path) -> ConstantList:
    return ConstantList.model_validate_json(path.read_bytes())
