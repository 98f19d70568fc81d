"""Which workers are alive. A worker without a row is dead, and its jobs are taken over."""

import os
import socket
from collections import defaultdict

import sqlalchemy as sa

from graphmill.documents import Abilities, LiveRuntime, Worker
from graphmill.engine.spec.target import InstalledRuntime
from graphmill.store import Store
from graphmill.store.tables import Now, jobs, workers

_IS_LIVE = workers.c.seen_at > Now() - sa.bindparam("timeout_s")
_ABILITIES = sa.select(workers.c.abilities).where(_IS_LIVE, ~workers.c.draining)


def beat(store: Store, id: str, slots: int, engine_version: str, draining: bool, abilities: Abilities) -> None:
    store.db.execute(
        store.db.upsert(workers, "seen_at", "draining").values(
            id=id,
            host=socket.gethostname(),
            pid=os.getpid(),
            slots=slots,
            draining=draining,
            abilities=abilities.model_dump(mode="json"),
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
    held = jobs.c.status == "running", jobs.c.worker == workers.c.id, jobs.c.function.is_(None)
    running = sa.select(sa.func.count()).where(*held).scalar_subquery().label("running")
    query = sa.select(workers, running).where(_IS_LIVE).order_by(workers.c.started_at)
    with store.db.read() as connection:
        rows = connection.execute(query, {"timeout_s": store.settings.worker_timeout_s})
        return [Worker.model_validate({**row._mapping, **(row.abilities or {})}) for row in rows]


def abilities(store: Store, connection: sa.Connection) -> list[Abilities]:
    """Returns what each worker has that still takes jobs."""
    found = connection.scalars(_ABILITIES, {"timeout_s": store.settings.worker_timeout_s})
    return [Abilities.model_validate(announced or {}) for announced in found]


def runtimes(store: Store) -> list[LiveRuntime]:
    owners = defaultdict[InstalledRuntime, list[Abilities]](list)
    with store.db.read() as connection:
        for worker in abilities(store, connection):
            for runtime in worker.runtimes:
                owners[runtime].append(worker)
    return [
        LiveRuntime(**dict(runtime), workers=len(found), tags=sorted({tag for one in found for tag in one.tags}))
        for runtime, found in sorted(owners.items(), key=lambda item: str(item[0]))
    ]
