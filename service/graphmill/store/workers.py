"""Which workers are alive. A worker without a row is dead, and its jobs are taken over."""

import os
import socket

import sqlalchemy as sa

from graphmill.documents import Worker
from graphmill.store import Store
from graphmill.store.jobs import VISIBLE
from graphmill.store.tables import Now, jobs, workers


def beat(store: Store, id: str, slots: int, engine_version: str, draining: bool) -> None:
    store.db.execute(
        store.db.upsert(workers, "seen_at", "draining").values(
            id=id,
            host=socket.gethostname(),
            pid=os.getpid(),
            slots=slots,
            draining=draining,
            engine_version=engine_version,
            started_at=Now(),
            seen_at=Now(),
        )
    )


def remove(store: Store, ids: list[str]) -> None:
    if ids:
        store.db.execute(workers.delete().where(workers.c.id.in_(ids)))


def heartbeat_ages(store: Store) -> dict[str, float]:
    """Seconds since each worker's last heartbeat."""
    with store.db.read() as connection:
        return dict(connection.execute(sa.select(workers.c.id, Now() - workers.c.seen_at)).all())


def live(store: Store) -> list[Worker]:
    running = sa.select(sa.func.count()).where(jobs.c.status == "running", jobs.c.worker == workers.c.id, VISIBLE)
    query = sa.select(workers, running.scalar_subquery().label("running")).where(
        workers.c.seen_at > Now() - store.settings.worker_timeout_s
    )
    with store.db.read() as connection:
        return [Worker.model_validate(row._mapping) for row in connection.execute(query.order_by(workers.c.started_at))]
