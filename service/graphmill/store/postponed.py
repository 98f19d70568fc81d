"""Jobs that cannot run yet. Each leaves its slot and the queue, and returns as a new workflow when it can run."""

import sqlalchemy as sa

from graphmill.documents import MAX_PRIORITY
from graphmill.store import Store, queue
from graphmill.store.attempts import Attempt
from graphmill.store.tables import Now, jobs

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


def until_identical_job_ends(store: Store, attempt: Attempt) -> bool:
    return _postpone(store, attempt, stage="waiting for an identical job", postponed_until=Now())


def for_storage(store: Store, attempt: Attempt, pause_s: float, stalled_s: float) -> bool:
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
            store.queue.add(connection, queue.name_for(job.function), job.project, job.workflow, MAX_PRIORITY)

    if due:
        store.db.write(resume)
