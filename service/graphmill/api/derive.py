"""Data that a worker derives from a graph on demand, once, for routes that answer questions about it.

A route takes one of `StoredGraph`, `InputGraph` and `ResultGraph`, and declares `problems.responses(404, 409)`.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import Depends
from fastapi.concurrency import run_in_threadpool
from pydantic import JsonValue

from graphmill.api.access import Reader
from graphmill.api.blob_threads import run_in_blob_thread
from graphmill.api.context import Context, GraphId, JobId, Service
from graphmill.api.problems import Refusal
from graphmill.documents import Job
from graphmill.store import graphs, jobs, results, workers
from graphmill.store.errors import DamagedBlobError, NotFoundError, UnavailableError
from graphmill.store.submit import Derivation, submit_derivation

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

    async def derive(self, kind: Derivation, **options: JsonValue) -> Path:
        """Returns the file in which a worker has written this kind of data about the graph.

        The file's name starts with the SHA-256 of its content, so what is read from it can be cached by path. If the
        worker cannot read the graph, its error is raised here and gives a 4xx response.
        """
        for _ in range(_TRIES):
            # The derived file may be damaged, or `gc` or another request may have deleted its hidden job.
            with suppress(DamagedBlobError, NotFoundError):
                return await self._derive(kind, options)
        raise UnavailableError("what a worker derived from this graph was lost before it could be read")

    async def _derive(self, kind: Derivation, options: JsonValue) -> Path:
        job = await run_in_threadpool(self._submit, kind, options)
        job = await self.service.watcher.wait(self.project, job, _WAIT_FOR_A_WORKER_S)
        if not job.ended and len(await run_in_threadpool(workers.live, self.service.store)) > 0:
            job = await self.service.watcher.wait(self.project, job, _WAIT_S)
        return await run_in_blob_thread(self._output, job)

    def _submit(self, kind: Derivation, options: JsonValue) -> Job:
        store, version = self.service.store, self.service.engine_version
        submit = partial(submit_derivation, store, self.project, self.graph, self.result, kind, options, version)
        job = submit()
        if _failed_temporarily(job) and job.finished_at and job.finished_at < datetime.now(UTC) - _FAILURE_KEPT:
            self._forget(job)
            return submit()
        return job

    def _output(self, job: Job) -> Path:
        if not job.ended:
            raise UnavailableError("no worker has finished reading this graph yet")
        if _failed_temporarily(job):
            self._forget(job)
        if job.error:
            raise Refusal(job.error.code, job.error.message)
        digest, _ = results.artifact(self.service.store, self.project, job.id, "output")
        try:
            return self.service.derived_files.path(digest)
        except DamagedBlobError:
            self._forget(job)
            raise

    def _forget(self, job: Job) -> None:
        with suppress(NotFoundError):
            jobs.delete(self.service.store, self.project, job.id)


def _failed_temporarily(job: Job) -> bool:
    return job.error is not None and job.error.code in _TEMPORARY_ERRORS


def _stored_graph(service: Context, caller: Reader, graph_id: GraphId) -> GraphSource:
    with service.store.db.read() as connection:
        return GraphSource(service, caller.project, graphs.require(connection, caller.project, graph_id).seq)


def _input_graph(service: Context, caller: Reader, job_id: JobId) -> GraphSource:
    with service.store.db.read() as connection:
        return GraphSource(service, caller.project, jobs.require(connection, caller.project, job_id).graph)


def _result_graph(service: Context, caller: Reader, job_id: JobId) -> GraphSource:
    with service.store.db.read() as connection:
        job = jobs.require_succeeded(connection, caller.project, job_id)
    return GraphSource(service, caller.project, job.graph, job.result)


StoredGraph = Annotated[GraphSource, Depends(_stored_graph)]
"""The graph that `{graph_id}` in the path names."""
InputGraph = Annotated[GraphSource, Depends(_input_graph)]
"""The graph that the job `{job_id}` was given."""
ResultGraph = Annotated[GraphSource, Depends(_result_graph)]
"""The graph that the job `{job_id}` made. The worker also finds "report.json" in `files.data`."""
