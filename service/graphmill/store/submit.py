"""Accepts jobs. A job is answered from the cache, or its row and its queue entry are committed together."""

import hashlib
import json
import uuid
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from graphmill.documents import JobDocument, JobRequest
from graphmill.engine.spec import parse_spec
from graphmill.store import Store, backlog, baselines, graphs, jobs, queue, results, tables, workers
from graphmill.store.baselines import Baseline
from graphmill.store.blobs import HashedFile
from graphmill.store.errors import InvalidRequestError, NotFoundError
from graphmill.store.graphs import GraphUpload
from graphmill.store.placement import Needs

Derivation = Literal["index", "layout", "description", "constants"]
"""The kinds of data that a hidden job can derive from a graph. These names are stored in the database."""

# A retry must agree with the first request in these columns, and in its graph, spec, tags and use of the cache.
_IDENTITY = ("profile", "samples", "baseline_request", "labels", "priority", "timeout_s", "memory_mb")


@dataclass(frozen=True)
class Submission:
    request: JobRequest
    graph: GraphUpload | None = None
    profile: HashedFile | None = None
    samples: HashedFile | None = None
    idempotency_key: str | None = None
    baseline: GraphUpload | None = None


def submit(store: Store, project: str, submission: Submission, engine_version: str) -> JobDocument:
    upload = submission.graph
    new_files = [file for file in (submission.profile, submission.samples) if file]
    new_files += submission.baseline.files if submission.baseline else []
    with store.db.read() as connection:
        values, graph_id, baseline = _resolve(connection, project, submission)
        runs = not _known_result(store, connection, values, engine_version)
        # Refuse before storing what may be gigabytes.
        if (upload or new_files) and runs and not _earlier_try(connection, values, graph_id):
            backlog.require_room(store, connection, project, values["needs"])
        is_known = not runs and graphs.find(connection, project, graph_id) is not None
    # Storing the files again repairs them. A cache hit only compares them first, which saves it a commit.
    new_graph = None if upload and is_known and store.blobs.are_whole(upload.files) else upload
    new_files += new_graph.files if new_graph else []

    def accept(connection: sa.Connection) -> JobDocument:
        if earlier := _earlier_try(connection, values, graph_id):
            return jobs.document(store, connection, earlier)
        if submission.baseline:
            graphs.record(connection, project, submission.baseline)
        if new_graph:
            graph = graphs.record(connection, project, new_graph)
        else:
            graph = graphs.require(connection, project, graph_id)
        row = {**values, "graph": graph.seq, "name": values["name"] or graph.name}
        row |= {"baseline": baseline.record(connection, project), "baseline_job": baseline.job} if baseline else {}
        return _insert(store, connection, row, engine_version)

    try:
        return store.blobs.add(new_files, accept)
    except NotFoundError:
        if upload is None or new_graph:
            raise
        # `gc` has just removed the graph, so this time its files are stored.
        return submit(store, project, submission, engine_version)


def submit_derivation(
    store: Store, project: str, graph: int, source: int | None, kind: Derivation, options: Any, engine_version: str
) -> JobDocument:
    """Returns the hidden job that derives this kind of data, and queues it if it does not exist yet.

    The job reads the graph in the result `source`, or the stored `graph` if `source` is None.
    """
    key = _digest(graph if source is None else None, source, kind, options, engine_version)
    values = {
        **_options(JobRequest()),
        "project": project,
        "name": kind,
        "graph": graph,
        "source": source,
        "function": kind,
        "spec": options,
        "needs": "",
        "input_key": key,
        "idempotency_key": key,
    }
    with store.db.read() as connection:
        if earlier := _job_with_key(connection, project, key):
            return jobs.document(store, connection, earlier)

    def accept(connection: sa.Connection) -> JobDocument:
        if earlier := _job_with_key(connection, project, key):
            return jobs.document(store, connection, earlier)
        return _insert(store, connection, values, engine_version)

    return store.db.write(accept)


def _resolve(
    connection: sa.Connection, project: str, submission: Submission
) -> tuple[dict[str, Any], str, Baseline | None]:
    """Returns the new job's columns, the id of its graph, and its baseline."""
    request, upload = submission.request, submission.graph
    if sum(source is not None for source in (upload, request.graph_id, request.from_job)) != 1:
        raise InvalidRequestError("give exactly one of model, graph_id and from_job")
    base = {} if request.from_job is None else _named_job(connection, project, submission, request.from_job)
    graph_id = upload.id if upload else str(base.get("graph_id", request.graph_id))
    spec = base.get("spec", {}) if request.spec is None else request.spec

    def file_of(role: str, uploaded: HashedFile | None, job: str | None) -> Any:
        if uploaded:
            return uploaded.digest
        return (base if job is None else _named_job(connection, project, submission, job)).get(role)

    profile = file_of("profile", submission.profile, request.profile_from)
    samples = file_of("samples", submission.samples, request.samples_from)
    parsed, name = parse_spec(spec), request.name or (upload.name if upload else base.get("name"))
    asked, baseline = baselines.asked_for(request, submission.baseline), None
    if asked is None and base.get("baseline_graph") and (parsed.gate or request.spec is None):
        baseline = Baseline(base["baseline_graph"], base["baseline_job"])
    elif asked and (made := _job_with_key(connection, project, submission.idempotency_key)) and made.baseline_graph:
        baseline = Baseline(made.baseline_graph, made.baseline_job)
    elif asked:
        baseline = baselines.find(
            connection, project, asked, name or graphs.require(connection, project, graph_id).name
        )
    parsed = parsed.with_gate() if baseline else parsed
    tags = sorted(set(Needs.parse(base.get("needs", "")).tags if request.runs_on is None else request.runs_on))
    values = {
        **_options(request),
        "use_cache": request.cache and not parsed.asks_for_times,
        "project": project,
        "name": name,
        "needs": Needs.of(parsed, tags).text,
        "baseline_request": asked,
        "spec": spec,
        "profile": profile,
        "samples": samples,
        "input_key": _digest(
            graph_id, profile, samples, parsed.model_dump(mode="json"), tags, baseline and baseline.graph_id
        ),
        "idempotency_key": submission.idempotency_key,
        "lineage_key": _lineage_key(submission),
    }
    return values, graph_id, baseline


def _named_job(connection: sa.Connection, project: str, submission: Submission, id: str) -> dict[str, Any]:
    """Returns the columns of a job from which the request takes inputs.

    If that job has been deleted, the job that an earlier try made stands in for it, since it took the same inputs.
    """
    try:
        return dict(jobs.require(connection, project, id)._mapping)
    except NotFoundError:
        made = _job_with_key(connection, project, submission.idempotency_key)
        if made is None or made.lineage_key != _lineage_key(submission):
            raise
        return dict(made._mapping)


def _lineage_key(submission: Submission) -> str:
    request = submission.request
    return _digest(
        request.from_job, *(given is None for given in (request.spec, submission.profile, submission.samples))
    )


def _options(request: JobRequest) -> dict[str, Any]:
    return {
        "labels": list(dict.fromkeys(request.labels)),
        "priority": request.priority,
        "timeout_s": request.timeout_s,
        "memory_mb": request.memory_mb,
        "use_cache": request.cache,
    }


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _job_with_key(connection: sa.Connection, project: str, key: str | None) -> sa.Row[Any] | None:
    if key is None:
        return None
    same_key = jobs.ROWS.where(tables.jobs.c.idempotency_key == key, tables.jobs.c.project == project)
    return connection.execute(same_key).first()


def _earlier_try(connection: sa.Connection, values: dict[str, Any], graph_id: str) -> sa.Row[Any] | None:
    row = _job_with_key(connection, values["project"], values["idempotency_key"])
    if row and _identity(row.graph_id, dict(row._mapping)) != _identity(graph_id, values):
        raise InvalidRequestError(f"this Idempotency-Key was used for a different request, which made job {row.id}")
    return row


def _identity(graph_id: str, job: dict[str, Any]) -> list[Any]:
    """The input key would not do, because it changes when a release adds a field to the spec."""
    spec = parse_spec(job["spec"])
    uses_cache = job["use_cache"] and not spec.asks_for_times
    return [
        graph_id,
        spec.model_dump(mode="json"),
        uses_cache,
        Needs.parse(job["needs"]).tags,
        *(job[name] for name in _IDENTITY),
    ]


def _known_result(store: Store, connection: sa.Connection, values: dict[str, Any], engine_version: str) -> int | None:
    """Returns a result that one of the workers which may take the job would also make."""
    if not values["use_cache"]:
        return None
    versions = {engine_version}
    if (needs := Needs.parse(values["needs"])).runtime:
        takers = needs.takers(workers.abilities(store, connection))
        versions = {needs.result_version(engine_version, worker) for worker in takers}
    found = (results.find(connection, values["project"], values["input_key"], one) for one in sorted(versions))
    return next(filter(None, found), None)


def _insert(store: Store, connection: sa.Connection, values: dict[str, Any], engine_version: str) -> JobDocument:
    id, project, now = uuid.uuid4().hex, values["project"], connection.scalar(sa.select(tables.Now()))
    state: dict[str, Any] = {"status": "queued", "workflow": queue.new_workflow(id)}
    if result := _known_result(store, connection, values, engine_version):
        state = {"status": "succeeded", "result": result, "cached": True, "finished_at": now}
    else:
        if "function" not in values:
            backlog.require_room(store, connection, project, values["needs"])
        name = queue.name_for(values.get("function"))
        store.queue.add(connection, name, project, state["workflow"], values["priority"], values["needs"])
    connection.execute(tables.jobs.insert(), {**values, **state, "id": id, "created_at": now})
    row = jobs.require(connection, project, id)
    if row.labels:
        labels = [{"job": row.seq, "project": project, "label": label} for label in row.labels]
        connection.execute(tables.job_labels.insert(), labels)
    return jobs.document(store, connection, row)
