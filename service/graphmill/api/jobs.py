"""Routes that follow, list, cancel and delete jobs, and download their files."""

import math
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse

from graphmill.api import problems
from graphmill.api.access import Reader, Submitter
from graphmill.api.context import Context, Cursor, JobId, Limit, Service, run_in_blob_thread
from graphmill.api.downloads import download
from graphmill.documents import JobDocument, Page, Status
from graphmill.engine.report import Report
from graphmill.store import jobs, results
from graphmill.store.errors import NotFoundError

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=problems.responses(404))
Wait = Annotated[float, Query(ge=0, le=86_400, description="Seconds to wait for the job to end.", examples=[60])]
_Labels = Annotated[list[str] | None, Query(max_length=32, description="Jobs that have all of these labels.")]


@router.get("")
def list_jobs(
    service: Context,
    caller: Reader,
    status: Status | None = None,
    label: _Labels = None,
    name: Annotated[str | None, Query(max_length=1000, description="A part of the name, in any case.")] = None,
    exact_name: Annotated[str | None, Query(max_length=1000, description="The whole name.")] = None,
    cursor: Cursor = None,
    limit: Limit = 100,
) -> Page[JobDocument]:
    """The project's jobs, newest first."""
    before = int(cursor) if cursor else None
    return jobs.page(service.store, caller.project, status, label or [], before, limit, name, exact_name)


@router.get("/{job_id}")
async def get_job(request: Request, service: Context, caller: Reader, job_id: JobId, wait: Wait = 0) -> JobDocument:
    """Returns the job. With `wait`, returns it as soon as it has ended or the time is up."""
    job = await run_in_threadpool(jobs.get, service.store, caller.project, job_id)
    return await service.watcher.wait(caller.project, job, wait, request)


@router.post("/{job_id}/cancel", responses=problems.responses(409))
def cancel_job(service: Context, caller: Submitter, job_id: JobId) -> JobDocument:
    """Stops a queued or running job."""
    return jobs.cancel(service.store, caller.project, job_id)


@router.delete("/{job_id}", status_code=204)
def delete_job(service: Context, caller: Submitter, job_id: JobId) -> None:
    """Deletes a job, and stops it if it has not ended."""
    jobs.delete(service.store, caller.project, job_id)


async def _count_as_waiting(service: Context, caller: Reader) -> AsyncIterator[None]:
    with service.watcher.counted(caller.project):
        yield


@router.get(
    "/{job_id}/events",
    response_class=Response,
    responses={200: {"content": {"text/event-stream": {}}}},
    dependencies=[Depends(_count_as_waiting)],
)
async def follow_job(service: Context, caller: Reader, job_id: JobId) -> Response:
    """Server-sent events. Each is the job, sent when its status or stage changes; the last is the ended job."""
    job = await run_in_threadpool(jobs.get, service.store, caller.project, job_id)

    async def events() -> AsyncIterator[str]:
        sent = None
        with suppress(NotFoundError):
            async with aclosing(service.watcher.follow(caller.project, job, math.inf)) as updates:
                async for update in updates:
                    yield ": waiting\n\n" if update == sent else f"data: {update.model_dump_json()}\n\n"
                    sent = update

    return EventSourceResponse(events(), headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"})


@router.get("/{job_id}/report", response_model=Report, responses=problems.responses(409, 416))
@router.head("/{job_id}/report", include_in_schema=False)
async def get_report(request: Request, service: Context, caller: Reader, job_id: JobId) -> Response:
    """Returns the report of a job that succeeded."""
    return await _artifact(request, service, caller.project, job_id, "report.json", attachment=False)


@router.get(
    "/{job_id}/artifacts/{name:path}",
    response_class=Response,
    responses={
        200: {"content": {"application/octet-stream": {}, "application/json": {}}},
        **problems.responses(409, 416),
    },
)
@router.head("/{job_id}/artifacts/{name:path}", include_in_schema=False)
async def get_artifact(
    request: Request,
    service: Context,
    caller: Reader,
    job_id: JobId,
    name: Annotated[str, Path(examples=["model.onnx"])],
) -> Response:
    """One of the files in the job's `artifacts`. The `ETag` is its SHA-256."""
    return await _artifact(request, service, caller.project, job_id, name, attachment=True)


async def _artifact(
    request: Request, service: Service, project: str, job_id: str, name: str, *, attachment: bool
) -> Response:
    def respond() -> Response:
        digest, size = results.artifact(service.store, project, job_id, name)
        return download(request, service.store, digest, size, name, attachment=attachment)

    return await run_in_blob_thread(respond)
