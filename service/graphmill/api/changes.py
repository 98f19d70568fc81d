"""Routes that tell what changed: between a job's input and its result, and between two jobs."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi import Path as PathParameter
from fastapi.concurrency import run_in_threadpool

from graphmill.api import problems
from graphmill.api.access import Reader
from graphmill.api.context import Context, JobId, Service, run_in_blob_thread
from graphmill.api.derive import RequestedGraph
from graphmill.api.job_differences import ComparedJob, JobDifferences, compare_jobs
from graphmill.api.queries import Index
from graphmill.engine.report import Report
from graphmill.engine.report.lineage import REWRITES, History, Lineage, Trace
from graphmill.store import jobs, results
from graphmill.store.headlines import MODEL_FILES

router = APIRouter(prefix="/v1/jobs/{job_id}", responses=problems.responses(404, 409))
lineage_router = APIRouter(tags=["queries"])

_Node = Annotated[str, Query(description="A node's name.", examples=["stem"])]
_OtherJob = Annotated[str, PathParameter(examples=["7c1e4b9a2d3f4c58b6a0e9d8c7b6a5f4"])]


@lineage_router.get("/lineage")
async def lineage(graph: RequestedGraph, index: Index, job_id: JobId, node: _Node) -> Trace:
    """What became of a node of the job's input, or where a node of its result came from, and by which rules."""
    index.node(node)  # an unknown node gives 404
    chains = await run_in_blob_thread(lambda: _cached_lineage(_history_file(graph.service, graph.project, job_id)))
    return chains.fate_of(node) if graph.result is None else chains.origin_of(node)


@router.get("/compare/{other_id}", tags=["jobs"])
async def compare_with_job(service: Context, caller: Reader, job_id: JobId, other_id: _OtherJob) -> JobDifferences:
    """The differences between two jobs in spec, op counts, rules, size, time and verdict."""
    compared = [await run_in_blob_thread(_compared_job, service, caller.project, id) for id in (job_id, other_id)]
    return await run_in_threadpool(compare_jobs, *compared)


def _compared_job(service: Service, project: str, job_id: str) -> ComparedJob:
    with service.store.db.read() as connection:
        row = jobs.require(connection, project, job_id)
        job = jobs.document(service.store, connection, row)
    files = {"samples": row.samples, "profile": row.profile, "baseline": row.baseline_graph}
    if job.status != "succeeded":
        return ComparedJob(job, files)
    sizes = [
        size for name, (_, size) in results.job_files(service.store, project, job_id).items() if name in MODEL_FILES
    ]
    report = Report.model_validate_json(_report_file(service, project, job_id).read_bytes())
    return ComparedJob(job, files, report, sum(sizes))


@lru_cache(maxsize=4)
def _cached_lineage(history: Path) -> Lineage:
    return Lineage(History.model_validate_json(history.read_bytes()).rewrites)


def _history_file(service: Service, project: str, job_id: str) -> Path:
    """Earlier releases stored the rewrites in the report, under the same key."""
    found = results.job_files(service.store, project, job_id, REWRITES)
    return service.derived_files.path(found[REWRITES][0]) if found else _report_file(service, project, job_id)


def _report_file(service: Service, project: str, job_id: str) -> Path:
    digest, _ = results.artifact(service.store, project, job_id, "report.json")
    return service.derived_files.path(digest)
