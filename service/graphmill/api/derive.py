"""Data that a worker derives from a graph on demand, once, for routes that answer questions about it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

from fastapi import APIRouter, Depends, Query, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.routing import APIRoute
from pydantic import JsonValue

from graphmill.api import problems
from graphmill.api.access import Reader
from graphmill.api.context import Context, GraphId, JobId, Service, run_in_blob_thread
from graphmill.api.problems import ApiError
from graphmill.documents import JobDocument
from graphmill.engine.spec import FormatName
from graphmill.store import graphs, jobs, results, workers
from graphmill.store.errors import DamagedBlobError, InvalidRequestError, NotFoundError, UnavailableError
from graphmill.store.submit import Derivation, submit_derivation

_Format = Annotated[FormatName | None, Query(description="The file's format. By default it is detected.")]
_ROUTE_OPTIONS = ("methods", "tags", "response_model", "response_class", "responses", "include_in_schema")
_TRIES = 3
_WAIT_S = 120
_WAIT_FOR_A_WORKER_S = 10
# A job that fails with one of these codes may succeed next time, so its failure is not kept.
_TEMPORARY_ERRORS = (
    *("timeout", "out_of_memory", "limit_exceeded"),
    *("crashed", "worker_lost", "internal_error", "unavailable", "damaged_blob"),
)
_FAILURE_KEPT = timedelta(minutes=1)
"""How long such a failure is kept for a caller who stopped waiting, and then asks again."""


@dataclass(frozen=True)
class GraphSource:
    service: Service
    project: str
    graph: int
    result: int | None = None
    format: str | None = None

    async def derive(self, kind: Derivation, **options: JsonValue) -> Path:
        """Returns the file in which a worker has written this kind of data about the graph.

        The file's name starts with the SHA-256 of its content, so what is read from it can be cached by path. If the
        worker cannot read the graph, its error is raised here and gives a 4xx response.
        """
        for _ in range(_TRIES):
            # The derived file may be damaged, or `gc` or another request may have deleted its hidden job.
            with suppress(DamagedBlobError, NotFoundError):
                return await self._derive(kind, {**options, "format": self.format})
        raise UnavailableError("what a worker derived from this graph was lost before it could be read")

    async def _derive(self, kind: Derivation, options: JsonValue) -> Path:
        job = await run_in_threadpool(self._submit, kind, options)
        job = await self.service.watcher.wait(self.project, job, _WAIT_FOR_A_WORKER_S)
        if not job.ended and len(await run_in_threadpool(workers.live, self.service.store)) > 0:
            job = await self.service.watcher.wait(self.project, job, _WAIT_S)
        return await run_in_blob_thread(self._output, job)

    def _submit(self, kind: Derivation, options: JsonValue) -> JobDocument:
        store, version = self.service.store, self.service.engine_version
        submit = partial(submit_derivation, store, self.project, self.graph, self.result, kind, options, version)
        job = submit()
        if _failed_temporarily(job) and job.finished_at and job.finished_at < datetime.now(UTC) - _FAILURE_KEPT:
            self._forget(job)
            return submit()
        return job

    def _output(self, job: JobDocument) -> Path:
        if not job.ended:
            raise UnavailableError("no worker has finished reading this graph yet")
        if _failed_temporarily(job):
            self._forget(job)
        if job.error:
            raise ApiError(job.error.code, job.error.message)
        digest, _ = results.artifact(self.service.store, self.project, job.id, "output")
        try:
            return self.service.derived_files.path(digest)
        except DamagedBlobError:
            self._forget(job)
            raise

    def _forget(self, job: JobDocument) -> None:
        with suppress(NotFoundError):
            jobs.delete(self.service.store, self.project, job.id)


def _failed_temporarily(job: JobDocument) -> bool:
    return job.error is not None and job.error.code in _TEMPORARY_ERRORS


def _stored(request: Request, service: Context, caller: Reader, graph_id: GraphId, format: _Format = None) -> None:
    with service.store.db.read() as connection:
        graph = graphs.require(connection, caller.project, graph_id)
    request.state.graph = GraphSource(service, caller.project, graph.seq, format=format)


def _input(request: Request, service: Context, caller: Reader, job_id: JobId, format: _Format = None) -> None:
    with service.store.db.read() as connection:
        job = jobs.require(connection, caller.project, job_id)
    request.state.graph = GraphSource(service, caller.project, job.graph, format=format)


def _result(request: Request, service: Context, caller: Reader, job_id: JobId) -> None:
    with service.store.db.read() as connection:
        job = jobs.require_succeeded(connection, caller.project, job_id)
    request.state.graph = GraphSource(service, caller.project, job.graph, job.result)


def graph_router(kind: str, *routers: APIRouter) -> APIRouter:
    """Returns these routes for one kind of graph: a stored `graph`, a job's `input` or a job's `result`."""
    finders: dict[str, Callable[..., None]] = {"graph": _stored, "input": _input, "result": _result}
    graph_routes = APIRouter(
        prefix="/v1/graphs/{graph_id}" if kind == "graph" else f"/v1/jobs/{{job_id}}/{kind}",
        dependencies=[Depends(finders[kind])],
        responses=problems.responses(404, 409),
        generate_unique_id_function=lambda route: f"{kind}_{route.name}",
    )
    # With `include_router`, logs and metrics would get each route's path without the prefix.
    for route in (route for router in routers for route in router.routes if isinstance(route, APIRoute)):
        options = {name: getattr(route, name) for name in _ROUTE_OPTIONS}
        graph_routes.add_api_route(route.path, route.endpoint, **options)
    return graph_routes


async def _requested(request: Request) -> GraphSource:
    if not hasattr(request.state, "graph"):  # FastAPI skips a dependency whose parameter is invalid, and goes on
        raise InvalidRequestError(f"format: must be one of {', '.join(get_args(FormatName))}")
    graph: GraphSource = request.state.graph
    return graph


RequestedGraph = Annotated[GraphSource, Depends(_requested)]
"""The graph that the path names, in a route under `graph_router`."""
