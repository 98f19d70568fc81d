"""Probes, metrics and workers."""

import os
from typing import Literal, get_args

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest

from graphmill.api.access import Reader, note_optional_token
from graphmill.api.context import Context, Service, is_from_operator, run_in_blob_thread
from graphmill.api.requestlog import request_seconds
from graphmill.documents import Abilities, Document, LiveRuntime, Page, Status, Worker
from graphmill.store import backlog, jobs, workers
from graphmill.store.errors import UnavailableError
from graphmill.store.objects import reaching_storage

router = APIRouter(tags=["operations"])


class Health(Document):
    status: Literal["ok"] = "ok"


class Farm(Page[Worker]):
    """The live workers, and the numbers of the project's queued and running jobs."""

    queued: int
    running: int


@router.get("/healthz")
@router.head("/healthz", include_in_schema=False)
async def health() -> Health:
    """Checks that the process responds. Needs no token."""
    return Health()


@router.get("/readyz", dependencies=[Depends(note_optional_token)])
@router.head("/readyz", include_in_schema=False)
async def readiness(service: Context) -> Health:
    """Checks that the database, the blob store and the scratch disk can accept a job.

    It needs no token, but only the operator's token gets the cause of a failure.
    """
    if service.draining:
        raise UnavailableError("the service is shutting down")
    await run_in_blob_thread(_probe, service)
    return Health()


def _probe(service: Service) -> None:
    backlog.waiting_queues(service.store, Abilities())
    service.store.blobs.probe()
    service.store.blobs.verify(may_choose=True)
    with reaching_storage(), service.scratch.folder() as folder:
        (folder / "probe").write_bytes(os.urandom(4096))


@router.get("/v1/workers")
def list_workers(request: Request, service: Context, caller: Reader) -> Farm:
    """Lists the workers that have sent a heartbeat recently."""
    with service.store.db.read() as connection:
        queued = jobs.count(connection, caller.project, "queued")
        running = jobs.count(connection, caller.project, "running")
    hidden = {} if is_from_operator(request) else {"host": ""}
    live = [worker.model_copy(update=hidden) for worker in workers.live(service.store)]
    return Farm(items=live, next_cursor=None, queued=queued, running=running)


@router.get("/v1/runtimes")
def list_runtimes(service: Context, _: Reader) -> Page[LiveRuntime]:
    """Lists the runtimes that live workers have."""
    return Page[LiveRuntime](items=workers.runtimes(service.store), next_cursor=None)


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request, service: Context, caller: Reader) -> Response:
    """Prometheus metrics: the workers, and the project's jobs and requests. The operator sees those of all projects."""
    sees_all = not caller.tokens_required or is_from_operator(request)
    project = None if sees_all else caller.project
    counts, oldest = jobs.statistics(service.store, project)
    live = workers.live(service.store)
    # These differ from caller to caller, so they are not in the process's registry.
    registry = CollectorRegistry()
    registry.register(request_seconds(project))
    by_status = Gauge("graphmill_jobs", "Stored jobs.", ["status"], registry=registry)
    for status in get_args(Status):
        by_status.labels(status).set(counts.get(status, 0))
    for name, meaning, value in (
        ("graphmill_oldest_queued_job_seconds", "How long the oldest queued job has waited.", oldest),
        ("graphmill_workers", "Live workers.", len(live)),
        ("graphmill_worker_slots", "Job slots of the live workers.", sum(worker.slots for worker in live)),
    ):
        Gauge(name, meaning, registry=registry).set(value)
    return Response(generate_latest(registry) + generate_latest(), media_type=CONTENT_TYPE_LATEST)
