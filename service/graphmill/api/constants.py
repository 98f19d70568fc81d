"""Serves the values of a graph's constants. A worker lists them all once, and reads a large one on first request."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from graphmill.api import problems
from graphmill.api.derive import GraphSource, InputGraph, ResultGraph, StoredGraph
from graphmill.engine.inspect.index.constants import Constant, ConstantList
from graphmill.engine.spec import FormatName

router = APIRouter(prefix="/v1", tags=["queries"], responses=problems.responses(404, 409))

_Name = Annotated[str, Query(description="The name of the constant, or of its node.", examples=["head_b"])]
_Reader = Annotated[str | None, Query(description="A node that reads it, if two subgraphs use the same name.")]


@router.get("/graphs/{graph_id}/constant")
async def graph_constant(
    graph: StoredGraph, name: _Name, reader: _Reader = None, format: FormatName | None = None
) -> Constant:
    """The values of a small constant. For a large one: its first values, range, share of zeros and histogram."""
    return await _constant(graph, name, reader, format)


@router.get("/jobs/{job_id}/input/constant")
async def input_constant(
    graph: InputGraph, name: _Name, reader: _Reader = None, format: FormatName | None = None
) -> Constant:
    """A constant of the graph that a job was given."""
    return await _constant(graph, name, reader, format)


@router.get("/jobs/{job_id}/result/constant")
async def result_constant(graph: ResultGraph, name: _Name, reader: _Reader = None) -> Constant:
    """A constant of a job's result."""
    return await _constant(graph, name, reader)


async def _constant(graph: GraphSource, name: str, reader: str | None, format: str | None = None) -> Constant:
    constants = await run_in_threadpool(_cached_list, await graph.derive("constants", format=format))
    position = await run_in_threadpool(constants.position_of, name, reader)
    if (listed := constants.items[position]).is_complete:
        return listed.constant
    path = await graph.derive("constants", format=format, position=position)
    return Constant.model_validate_json(await run_in_threadpool(path.read_bytes))


@lru_cache(maxsize=4)
def _cached_list(path: Path) -> ConstantList:
    return ConstantList.model_validate_json(path.read_bytes())
