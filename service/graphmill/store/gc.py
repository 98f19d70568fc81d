"""Removes old jobs and whatever nothing refers to. Safe while the service runs."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import sqlalchemy as sa

from graphmill.store import Store
from graphmill.store.objects import reaching_storage
from graphmill.store.tables import Now, blobs, graphs, jobs, metadata, results

_BATCH = 200


@dataclass(frozen=True)
class Collected:
    jobs: int
    graphs: int
    blobs: int
    bytes: int


def collect(store: Store, older_than: timedelta, grace: timedelta) -> Collected:
    """Deletes jobs that ended, and unused graphs that were uploaded, more than `older_than` ago.

    A blob newer than `grace` is kept even if nothing refers to it, because an upload may be about to use it.
    """
    cutoff = Now() - older_than.total_seconds()
    old_jobs = _delete(store, jobs, jobs.c.finished_at < cutoff, jobs.c.function)
    settled = Now() - max(older_than, grace).total_seconds()
    old_graphs = _delete(store, graphs, (graphs.c.used_at < settled) & _unused(graphs), graphs.c.id)
    # Deleting a result also deletes its hidden jobs, which leaves their results unused in turn.
    while _delete(store, results, ~sa.exists().where(jobs.c.result == results.c.seq), results.c.seq):
        pass

    def delete_bytes(digests: list[str]) -> None:
        with reaching_storage():
            store.blobs.objects.delete(digests)

    unused = (blobs.c.used_at < Now() - grace.total_seconds()) & _unused(blobs)
    sizes = _delete(store, blobs, unused, blobs.c.bytes, delete_bytes)
    with reaching_storage():
        store.blobs.objects.sweep(grace)
    store.queue.forget_finished(grace)
    return Collected(old_jobs.count(None), len(old_graphs), len(sizes), sum(sizes))


def _unused(table: sa.Table) -> sa.ColumnElement[bool]:
    """Returns a condition that holds for rows to which no other row refers, apart from their own child rows."""
    references = (
        key
        for other in metadata.sorted_tables
        for key in other.foreign_keys
        if key.column.table is table and key.ondelete is None
    )
    return sa.and_(*(~sa.exists().where(key.parent == key.column) for key in references))


def _delete(
    store: Store,
    table: sa.Table,
    condition: sa.ColumnElement[bool],
    wanted: sa.Column[Any],
    before_commit: Callable[[list[Any]], None] | None = None,
) -> list[Any]:
    """Deletes rows in short transactions that each check the condition. Returns one column of the deleted rows."""
    (key,) = table.primary_key
    with store.db.read() as connection:
        candidates = list(connection.scalars(sa.select(key).where(condition).order_by(key)))

    def delete_batch(connection: sa.Connection) -> list[Any]:
        statement = table.delete().where(key.in_(candidates[:_BATCH]), condition).returning(key, wanted)
        rows = connection.execute(statement).all()
        if rows and before_commit:
            before_commit([row[0] for row in rows])
        return [row[1] for row in rows]

    deleted = []
    while candidates:
        deleted += store.db.write(delete_batch)
        del candidates[:_BATCH]
    return deleted
