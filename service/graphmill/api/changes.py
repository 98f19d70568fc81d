"""Routes that tell what changed: between a job's input and its result, and between two jobs."""

from functools import lru_cache
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi import Path as PathParameter
from fastapi.concurrency import run_in_threadpool

from graphmill.api import problems
from graphmill.api.access import Reader
from graphmill.api.blob_threads import run_in_blob_thread
from graphmill.api.context import Context, JobId, Service
from graphmill.api.derive import InputGraph, ResultGraph
from graphmill.api.job_differences import JobDifferences, Outcome, compare_jobs
from graphmill.api.queries import view_of
from graphmill.engine.report import Report
from graphmill.engine.report.lineage import Lineage, Trace
from graphmill.engine.spec import FormatName
from graphmill.store import jobs, results

router = APIRouter(prefix="/v1/jobs/{job_id}", responses=problems.responses(404, 409))

_RESULT_FILES = ("model.onnx", "model.onnx.data", "graph.json")
_Node = Annotated[str, Query(description="A node's name.", examples=["stem"])]
_OtherJob = Annotated[str, PathParameter(examples=["7c1e4b9a2d3f4c58b6a0e9d8c7b6a5f4"])]


@router.get("/input/lineage", tags=["queries"])
async def input_lineage(graph: InputGraph, job_id: JobId, node: _Node, format: FormatName | None = None) -> Trace:
    """What became of a node of the job's input: the rules that removed it, and what stands in its place."""
    lineage = await run_in_blob_thread(_lineage, graph.service, graph.project, job_id)
    (await view_of(graph, format)).node(node)  # an unknown node gives 404
    return lineage.fate_of(node)


@router.get("/result/lineage", tags=["queries"])
async def result_lineage(graph: ResultGraph, job_id: JobId, node: _Node) -> Trace:
    """Where a node of the job's result came from: the nodes of the input that it stands for, and by which rules."""
    lineage = await run_in_blob_thread(_lineage, graph.service, graph.project, job_id)
    (await view_of(graph)).node(node)  # an unknown node gives 404
    return lineage.origin_of(node)


@router.get("/compare/{other_id}", tags=["jobs"])
async def compare_with_job(service: Context, caller: Reader, job_id: JobId, other_id: _OtherJob) -> JobDifferences:
    """The differences between two jobs in spec, op counts, rules, size, time and verdict."""
    outcomes = [await run_in_blob_thread(_outcome, service, caller.project, id) for id in (job_id, other_id)]
    return await run_in_threadpool(compare_jobs, *outcomes)


def _outcome(service: Service, project: str, job_id: str) -> Outcome:
    job = jobs.get(service.store, project, job_id)
    if job.status != "succeeded":
        return Outcome(job)
    sizes = [
        results.artifact(service.store, project, job_id, name)[1] for name in _RESULT_FILES if name in job.artifacts
    ]
    return Outcome(job, Report.model_validate_json(_report_file(service, project, job_id).read_bytes()), sum(sizes))


def _lineage(service: Service, project: str, job_id: str) -> Lineage:
    return _cached_lineage(_report_file(service, project, job_id))


@lru_cache(maxsize=4)
def _cached_lineage(report: Path) -> Lineage:
    return Report.model_validate_json(report.read_bytes()).lineage()


def _report_file(service: Service, project: str, job_id: str) -> Path:
    digest, _ = results.artifact(service.store, project, job_id, "report.json")
    return service.derived_files.path(digest)
