"""Reading, listing, cancelling and deleting a project's jobs."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from graphmill.documents import UNFINISHED, JobDocument, Page, Status
from graphmill.store import Store, workers
from graphmill.store.errors import ConflictError, NotFoundError, UnavailableError
from graphmill.store.placement import Needs
from graphmill.store.tables import Now, graphs, job_labels, jobs, results

_baselines = graphs.alias()
ROWS = (
    sa.select(
        jobs,
        graphs.c.id.label("graph_id"),
        results.c.artifacts,
        results.c.verdict,
        results.c.warnings,
        results.c.nodes_before,
        results.c.nodes_after,
        results.c.headline,
        results.c.gate_passed,
        _baselines.c.id.label("baseline_graph"),
    )
    .join_from(jobs, graphs, jobs.c.graph == graphs.c.seq)
    .outerjoin(_baselines, jobs.c.baseline == _baselines.c.seq)
    .outerjoin(results, jobs.c.result == results.c.seq)
)
VISIBLE = jobs.c.function.is_(None)
_BY_ID = ROWS.where(jobs.c.id == sa.bindparam("id"))
_STATES = sa.select(jobs.c.id, jobs.c.status, jobs.c.stage, jobs.c.needs).where(
    jobs.c.id.in_(sa.bindparam("ids", expanding=True))
)
_COUNT = sa.select(sa.func.count()).where(
    jobs.c.status == sa.bindparam("status"), jobs.c.project == sa.bindparam("project"), VISIBLE
)


def document(store: Store, connection: sa.Connection, row: sa.Row[Any]) -> JobDocument:
    return _document(row, _stages(store, connection)(row))


def _stages(store: Store, connection: sa.Connection) -> Callable[[Any], str | None]:
    """Returns a function that gives a job's stage. What a job waits for is not stored, since workers come and go."""
    live = cache(partial(workers.abilities, store, connection))
    reason = cache(lambda needs: Needs.parse(needs).waiting_reason(live()))
    return lambda row: (reason(row.needs) if row.status == "queued" and row.needs else None) or row.stage


def _document(row: sa.Row[Any], stage: str | None) -> JobDocument:
    return JobDocument.model_validate(
        {
            **row._mapping,
            **(row.headline or {}),
            "stage": stage,
            "runs_on": Needs.parse(row.needs).tags,
            "artifacts": row.artifacts or [],
            "error": row.error_code and {"code": row.error_code, "message": row.error_message},
            "has_profile": row.profile is not None,
            "has_samples": row.samples is not None,
        }
    )


def require(connection: sa.Connection, project: str, id: str) -> sa.Row[Any]:
    row = connection.execute(_BY_ID, {"id": id}).first()
    if row is None or row.project != project:
        raise NotFoundError(f"there is no job {id!r}")
    return row


def require_succeeded(connection: sa.Connection, project: str, id: str) -> sa.Row[Any]:
    row = require(connection, project, id)
    if row.result is None:
        cause = f": {row.error_message}" if row.error_message else ""
        raise ConflictError(f"job {id} has no result, because its status is {row.status}{cause}")
    return row


def get(store: Store, project: str, id: str) -> JobDocument:
    with store.db.read() as connection:
        return document(store, connection, require(connection, project, id))


def page(
    store: Store,
    project: str,
    status: Status | None,
    labels: Sequence[str],
    before: int | None,
    limit: int,
    name: str | None = None,
    exact_name: str | None = None,
) -> Page[JobDocument]:
    """Returns a page of jobs, newest first.

    A status or a label walks an index backwards from the cursor, so the size of the table does not matter.
    """
    filters = [jobs.c.status == status] if status else []
    filters += [jobs.c.name.icontains(name, autoescape=True)] if name else []
    filters += [jobs.c.name == exact_name] if exact_name else []
    if labels:
        # The page is chosen apart from the join, or PostgreSQL may walk all the jobs in search of the label.
        order, other = job_labels.c.job, job_labels.alias()
        wanted = [
            job_labels.c.project == project,
            job_labels.c.label == labels[0],
            *(sa.exists().where(other.c.job == order, other.c.label == label) for label in labels[1:]),
            *([sa.exists().where(jobs.c.seq == order, *filters)] if filters else []),
        ]
    else:
        order = jobs.c.seq
        wanted = [jobs.c.project == project, VISIBLE, *filters]
    chosen = sa.select(order).where(*wanted, *([] if before is None else [order < before]))
    chosen = chosen.order_by(order.desc()).limit(limit + 1).correlate(None)
    with store.db.read() as connection:
        rows = connection.execute(ROWS.where(jobs.c.seq.in_(chosen)).order_by(jobs.c.seq.desc())).all()
        stage_of = _stages(store, connection)
        items = [_document(row, stage_of(row)) for row in rows[:limit]]
    cursor = str(rows[limit - 1].seq) if len(rows) > limit else None
    return Page[JobDocument](items=items, next_cursor=cursor)


def states(store: Store, ids: Collection[str]) -> dict[str, tuple[str, str | None]]:
    """Status and stage of each of these jobs that exists."""
    with store.db.read() as connection:
        rows, stage_of = connection.execute(_STATES, {"ids": list(ids)}).all(), _stages(store, connection)
        return {row.id: (row.status, stage_of(row)) for row in rows}


def count(connection: sa.Connection, project: str, status: Status) -> int:
    return connection.execute(_COUNT, {"status": status, "project": project}).scalar_one()


def statistics(store: Store, project: str | None) -> tuple[dict[str, int], float]:
    """Returns the job counts by status, and the oldest queued job's wait in seconds. None means all projects."""
    wanted = [] if project is None else [jobs.c.project == project]
    counts = sa.select(jobs.c.status, sa.func.count()).where(VISIBLE, *wanted).group_by(jobs.c.status)
    waited = sa.select(Now() - sa.func.min(jobs.c.created_at)).where(jobs.c.status == "queued", *wanted)
    with store.db.read() as connection:
        return dict(connection.execute(counts).all()), connection.scalar(waited) or 0


def cancel(store: Store, project: str, id: str) -> JobDocument:
    """A worker that runs the job sees the row change, and kills its child."""

    def stop(connection: sa.Connection) -> sa.Row[Any]:
        row = require(connection, project, id)
        unfinished = jobs.update().where(jobs.c.id == id, jobs.c.status.in_(UNFINISHED))
        connection.execute(unfinished.values(status="cancelled", stage=None, finished_at=Now()))
        return row

    _leave_queue(store, store.db.write(stop))
    if (job := get(store, project, id)).status != "cancelled":
        raise ConflictError(f"job {id} has already {job.status}")
    return job


def delete(store: Store, project: str, id: str) -> None:
    """Deletes the job, and its result too unless another job shares it."""

    def remove(connection: sa.Connection) -> sa.Row[Any]:
        row = require(connection, project, id)
        connection.execute(jobs.delete().where(jobs.c.seq == row.seq))
        shared = sa.exists().where(jobs.c.result == results.c.seq)
        connection.execute(results.delete().where(results.c.seq == row.result, ~shared))
        return row

    _leave_queue(store, store.db.write(remove))


def _leave_queue(store: Store, job: sa.Row[Any]) -> None:
    """A workflow that is left behind does nothing, but it wins a turn for its project and so delays the others."""
    if job.status == "queued":
        with suppress(UnavailableError):
            store.queue.remove(job.workflow)
