"""A job's stream plan and partition, as rows to page through."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query

from graphmill.api import problems
from graphmill.api.access import Reader
from graphmill.api.context import Context, Cursor, JobId, Limit
from graphmill.store import plans

router = APIRouter(prefix="/v1/jobs/{job_id}", tags=["plans"], responses=problems.responses(404, 409))


async def _page(caller: Reader, job_id: JobId, cursor: Cursor = None, limit: Limit = 1000) -> plans.PlanPage:
    return plans.PlanPage(caller.project, job_id, int(cursor) if cursor else None, limit)


_Page = Annotated[plans.PlanPage, Depends(_page)]
_Node = Annotated[str | None, Query(description="A node's name in the result graph.")]


@router.get("/streams")
def list_assignments(
    service: Context, page: _Page, stream: Annotated[int | None, Query(ge=0, le=2**31)] = None, node: _Node = None
) -> plans.Items:
    """The report's `streams.assignments`: each node's stream and position."""
    return plans.assignments(service.store, page, stream, node)


@router.get("/streams/events")
def list_events(service: Context, page: _Page, node: _Node = None) -> plans.Items:
    """The report's `streams.events`: the waits between streams. `node` matches either end."""
    return plans.events(service.store, page, node)


@router.get("/partitions")
def list_clusters(service: Context, page: _Page, kind: str | None = None, node: _Node = None) -> plans.Items:
    """The report's `partition.clusters`, in an order in which they can run."""
    return plans.partitions(service.store, page, kind, node)
