"""A worker's updates to a job's row. A job may run twice at once, so each update names its attempt."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from graphmill.documents import MAX_PRIORITY, UNFINISHED
from graphmill.store import Store, graphs, queue, results, tables
from graphmill.store.tables import Now, jobs

MAX_ATTEMPTS = 3

# Every job runs these, and building a statement costs more than running it.
_IS_UNFINISHED = sa.and_(jobs.c.id == sa.bindparam("job_id"), sa.or_(*(jobs.c.status == s for s in UNFINISHED)))
_UPDATE_UNFINISHED = jobs.update().where(_IS_UNFINISHED)
_UPDATE_OWN = _UPDATE_UNFINISHED.where(jobs.c.workflow == sa.bindparam("workflow_id"))
_START = (
    _UPDATE_OWN.where(jobs.c.attempts < MAX_ATTEMPTS)
    .values(status="running", stage=None, attempts=jobs.c.attempts + 1, started_at=Now())
    .returning(jobs)
)
_LOCK = sa.select(jobs.c.seq).where(_IS_UNFINISHED).with_for_update()
_SUCCESS = {"status": "succeeded", "stage": None, "finished_at": Now()}
_SUCCEED = _UPDATE_UNFINISHED.values(_SUCCESS)
_MODEL = sa.select(tables.graphs.c.model).where(tables.graphs.c.seq == sa.bindparam("graph"))
# This query filters only by the input key, which is far more selective than the other columns.
_SAME_INPUTS = sa.select(jobs.c.project, jobs.c.seq, jobs.c.status).where(
    jobs.c.input_key == sa.bindparam("input_key"), jobs.c.finished_at.is_(None)
)
# A job that cannot run yet leaves its slot and the queue, and returns as a new workflow.
_IS_POSTPONED = sa.and_(jobs.c.status == "queued", jobs.c.postponed_until.is_not(None))
_running = jobs.alias()
_RUNNING_INPUTS = sa.select(_running.c.project, _running.c.input_key).where(_running.c.status == "running")
# Identical jobs return one at a time. If the first must do the work after all, the others stay where they are.
_DUE = (
    sa.select(sa.func.min(jobs.c.seq))
    .where(_IS_POSTPONED, jobs.c.postponed_until <= Now())
    .where(~jobs.c.use_cache | sa.tuple_(jobs.c.project, jobs.c.input_key).not_in(_RUNNING_INPUTS))
    .group_by(jobs.c.project, jobs.c.input_key)
    .limit(100)
)


@dataclass(frozen=True)
class Attempt:
    """One try at a job."""

    job: sa.Row[Any]
    """The row as this try left it."""
    model: str
    data: Mapping[str, str]
    baseline: tuple[str, Mapping[str, str]] | None = None
    """The digests of its model and its data."""

    @property
    def is_last(self) -> bool:
        return bool(self.job.attempts >= MAX_ATTEMPTS)

    @property
    def is_current(self) -> sa.ColumnElement[bool]:
        """Returns a condition that holds for the job's row until the job ends or another attempt begins."""
        return sa.and_(
            jobs.c.id == self.job.id,
            jobs.c.status == "running",
            jobs.c.worker == self.job.worker,
            jobs.c.attempts == self.job.attempts,
        )


def begin(store: Store, workflow: str, worker: str) -> Attempt | None:
    """Marks the workflow's job as running and returns the attempt. Returns None if the job has ended or moved on."""
    own = {"job_id": queue.job_of(workflow), "workflow_id": workflow}

    def claim(connection: sa.Connection) -> Attempt | None:
        if job := connection.execute(_START, {**own, "worker": worker}).first():
            return Attempt(job, *_input_files(connection, job), job.baseline and _graph_files(connection, job.baseline))
        message = f"the job was tried {MAX_ATTEMPTS} times, and its worker was lost during the last try"
        connection.execute(_UPDATE_OWN.values(_failure("worker_lost", message)), own)
        return None

    return store.db.write(claim)


def _input_files(connection: sa.Connection, job: sa.Row[Any]) -> tuple[str, dict[str, str]]:
    if job.source is not None:
        files = {name: digest for name, (digest, _) in results.files(connection, job.source).items()}
        beside: dict[str, str] = {name: files[name] for name in ("model.onnx.data", "report.json") if name in files}
        if model := files.get("model.onnx") or files.get("graph.json"):  # a folder may have neither
            return model, beside
    return _graph_files(connection, job.graph)


def _graph_files(connection: sa.Connection, graph: int) -> tuple[str, dict[str, str]]:
    return connection.execute(_MODEL, {"graph": graph}).scalar_one(), graphs.data_of(connection, graph)


def is_current(store: Store, attempt: Attempt) -> bool:
    with store.db.read() as connection:
        return connection.scalar(sa.select(jobs.c.seq).where(attempt.is_current)) is not None


def set_stage(store: Store, attempt: Attempt, stage: str) -> None:
    store.db.execute(jobs.update().where(attempt.is_current).values(stage=stage))


def identical_job_is_running(store: Store, attempt: Attempt) -> bool:
    """Returns whether an earlier job with the same inputs is running, whose result this job could share."""
    job = attempt.job
    with store.db.read() as connection:
        others = connection.execute(_SAME_INPUTS, {"input_key": job.input_key}).all()
    return any(other.status == "running" and other.project == job.project and other.seq < job.seq for other in others)


def succeed_from_cache(store: Store, attempt: Attempt, engine_version: str) -> bool:
    """Ends the job with the result of an equal one, if there is one."""

    def known(connection: sa.Connection) -> int | None:
        return results.find(connection, attempt.job.project, attempt.job.input_key, engine_version)

    def share(connection: sa.Connection) -> bool:
        if result := known(connection):
            connection.execute(jobs.update().where(attempt.is_current).values(**_SUCCESS, result=result, cached=True))
        return result is not None

    with store.db.read() as connection:
        if known(connection) is None:
            return False
    return store.db.write(share)


def succeed(store: Store, attempt: Attempt, result: results.Result) -> bool:
    """Stores the result, unless the job has already ended. If two attempts finish, the first one wins."""
    job = attempt.job

    def finish(connection: sa.Connection) -> bool:
        if connection.scalar(_LOCK, {"job_id": job.id}) is None:
            return False
        seq = results.record(connection, job.project, job.input_key, result)
        connection.execute(_SUCCEED, {"job_id": job.id, "result": seq})
        return True

    return store.blobs.add(result.artifacts.values(), finish)


def fail(store: Store, attempt: Attempt, code: str, message: str) -> bool:
    return store.db.execute(jobs.update().where(attempt.is_current).values(_failure(code, message))) > 0


def abandon(store: Store, job_id: str, message: str) -> None:
    """Fails a job that the worker's own code cannot handle, whichever attempt is running."""
    failure = _UPDATE_UNFINISHED.values(_failure("internal_error", message))
    store.db.write(lambda connection: connection.execute(failure, {"job_id": job_id}))


def requeue(store: Store, worker: str, *, count_attempt: bool) -> None:
    """Marks the jobs of a dead or stopped worker as queued again."""
    held = jobs.update().where(jobs.c.status == "running", jobs.c.worker == worker)
    store.db.execute(held.values(status="queued", stage=None, attempts=jobs.c.attempts - (0 if count_attempt else 1)))


def postpone_for_identical_job(store: Store, attempt: Attempt) -> bool:
    return _postpone(store, attempt, stage="waiting for an identical job", postponed_until=Now())


def postpone_for_storage(store: Store, attempt: Attempt, pause_s: float, stalled_s: float) -> bool:
    return _postpone(store, attempt, stage="waiting for storage", postponed_until=Now() + pause_s, stalled_s=stalled_s)


def _postpone(store: Store, attempt: Attempt, **values: object) -> bool:
    """Ends the attempt without counting it, and returns whether it was the current one.

    The job gets a new workflow id, so the old workflow cannot start it again even if it is recovered.
    """
    workflow = queue.new_workflow(attempt.job.id)
    update = jobs.update().where(attempt.is_current).values(status="queued", attempts=jobs.c.attempts - 1)
    return store.db.execute(update.values(workflow=workflow, **values)) > 0


def resume_due(store: Store) -> None:
    """Puts the jobs that can run again at the front of their projects' queues, where they were before."""
    with store.db.read() as connection:
        due = connection.scalars(_DUE).all()

    def resume(connection: sa.Connection) -> None:
        update = jobs.update().where(jobs.c.seq.in_(due), _IS_POSTPONED).values(postponed_until=None, stage=None)
        for job in connection.execute(update.returning(jobs)).all():
            store.queue.add(
                connection, queue.name_for(job.function), job.project, job.workflow, MAX_PRIORITY, job.needs
            )

    if due:
        store.db.write(resume)


def _failure(code: str, message: str) -> dict[str, Any]:
    return {"status": "failed", "stage": None, "error_code": code, "error_message": message, "finished_at": Now()}
