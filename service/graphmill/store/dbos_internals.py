"""Every use of what is private in DBOS, whose version is pinned for it. Each function says what DBOS does not offer."""

import time
from collections.abc import Callable

import sqlalchemy as sa
from dbos import DBOS, Queue
from dbos._migration import ensure_dbos_schema, run_dbos_migrations, should_migrate
from dbos._sys_db_postgres import MIGRATION_LOCK_ID, unprepared_scalar

from graphmill.store.database import distinct_values


def migrate_behind_pooler(engine: sa.Engine) -> None:
    """`DBOS.migrate` takes a session lock and changes a session setting, which a pooler would pass to other clients."""
    # The migrations build indexes concurrently, which waits for every older snapshot. So the lock's holder keeps no
    # snapshot, and the other processes poll, since a statement that waits for the lock would keep one.
    while should_migrate(engine, "dbos", use_listen_notify=True):
        with engine.begin() as lock:
            lock.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10min'")
            if unprepared_scalar(lock, f"SELECT pg_try_advisory_xact_lock({MIGRATION_LOCK_ID})"):
                ensure_dbos_schema(engine, "dbos")
                run_dbos_migrations(engine, "dbos", use_listen_notify=True)
                return
        time.sleep(0.2)


def register_own_queue(dbos: DBOS, name: str, slots: int, slots_per_partition: int, poll_s: float) -> Queue:
    """`DBOS.register_queue` stores one slot count for all workers. Here each worker has its own."""
    queue = dbos._registry._register_internal_queue(name, worker_concurrency=slots, polling_interval_sec=poll_s)
    queue._partition_worker_concurrency = slots_per_partition
    return queue


def on_free_slot(dbos: DBOS, callback: Callable[[str], None]) -> None:
    """Calls back with the id of each workflow that has left its slot. DBOS would fill the slot at its next poll."""
    dbos._active_workflows_set.on_idle = callback


def poll_cheaply(dbos: DBOS) -> None:
    """Leaves each poll one statement before its claim. DBOS builds three anew, which costs more than running them.

    Call this before `choose_partitions`.
    """
    database = dbos._sys_db
    status = database.tables.workflow_status.c
    found = distinct_values(
        status.queue_partition_key,
        status.queue_partition_key.is_not(None),
        status.queue_name == sa.bindparam("queue"),
        status.status == "ENQUEUED",
        database._in_flight_status_prover(),
        database._name_filter(status.application_name, database.app_name),
    )
    waiting = sa.select(found.c.value).where(found.c.value.is_not(None))

    def waiting_partitions(name: str) -> list[str]:
        with database.engine.connect() as connection:
            return list(connection.scalars(waiting, {"queue": name}))

    vars(database).update(
        get_queue_partitions=waiting_partitions,
        poll_queue=lambda queue, has_room: (queue, [None] if has_room(queue) else []),
        _is_latest_version=lambda *_: True,  # every release has the same version
    )


def choose_partitions(
    dbos: DBOS, queue: Queue, allowed: Callable[[list[str]], list[str]], choose: Callable[[list[str]], str]
) -> None:
    """Makes each poll take one workflow from the chosen one of the allowed partitions.

    DBOS would fill all slots from a random one. Register the queue with no slots per partition, so that nothing is
    taken between the launch and this call.
    """
    waiting_partitions, slots = dbos._sys_db.get_queue_partitions, queue._worker_concurrency

    def partitions_to_poll(name: str) -> list[str]:
        partitions = waiting_partitions(name)
        if name != queue.name:
            return partitions
        queue._partition_worker_concurrency, partitions = slots, allowed(partitions)
        if len(partitions) > 1:
            partitions = [choose(partitions)]
            running = dbos._active_workflows_set.count_for_partition(name, partitions[0])
            queue._partition_worker_concurrency = running + 1
        return partitions

    dbos._sys_db.get_queue_partitions = partitions_to_poll  # type: ignore[method-assign, assignment]
    queue._partition_worker_concurrency = slots
