"""Removes old jobs and whatever nothing refers to. Safe while the service runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import sqlalchemy as sa

from graphmill.store import Store
from graphmill.store.objects import reaching_storage
from graphmill.store.tables import OBJECT_NAME, Now, blobs, discarded_objects, graphs, jobs, metadata, results

_BATCH = 200
_NAME_RESERVED = timedelta(days=7)
"""How long a deleted object's name stays unused, in case a repeated or stalled request deletes it once more."""
_Rows = Sequence[sa.Row[*tuple[Any, ...]]]


@dataclass(frozen=True)
class Collected:
    jobs: int
    graphs: int
    blobs: int
    bytes: int


def collect(store: Store, older_than: timedelta, grace: timedelta) -> Collected:
    """Deletes jobs that ended, and unused graphs that were uploaded, more than `older_than` ago.

    A blob newer than `grace` is kept even if nothing refers to it, so that an upload need not store it twice.
    """
    if not store.blobs.verify_at_start(may_choose=False):
        return Collected(jobs=0, graphs=0, blobs=0, bytes=0)  # the farm has stored nothing yet
    cutoff = Now() - older_than.total_seconds()
    old_jobs = _delete(store, jobs, jobs.c.finished_at < cutoff, jobs.c.function)
    settled = Now() - max(older_than, grace).total_seconds()
    old_graphs = _delete(store, graphs, (graphs.c.used_at < settled) & _unused(graphs))
    # Deleting a result also deletes its hidden jobs, which leaves their results unused in turn.
    while _delete(store, results, ~sa.exists().where(jobs.c.result == results.c.seq)):
        pass

    unused = (blobs.c.used_at < Now() - grace.total_seconds()) & _unused(blobs)
    old_blobs = _delete(store, blobs, unused, OBJECT_NAME, blobs.c.bytes, in_transaction=partial(_discard, store))
    _delete_discarded_objects(store)
    with reaching_storage():
        store.blobs.objects.sweep(grace)
    store.queue.forget_finished(grace)
    visible_jobs = sum(job.function is None for job in old_jobs)
    return Collected(visible_jobs, len(old_graphs), len(old_blobs), sum(blob.bytes for blob in old_blobs))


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
    *wanted: sa.ColumnElement[Any],
    in_transaction: Callable[[sa.Connection, _Rows], None] | None = None,
) -> _Rows:
    """Deletes rows in short transactions that each check the condition. Returns these columns of the deleted rows."""
    (key,) = table.primary_key
    with store.db.read() as connection:
        candidates = list(connection.scalars(sa.select(key).where(condition).order_by(key)))

    def delete_batch(connection: sa.Connection) -> _Rows:
        statement = table.delete().where(key.in_(candidates[:_BATCH]), condition).returning(*wanted, key)
        rows = connection.execute(statement).all()
        if rows and in_transaction:
            in_transaction(connection, rows)
        return rows

    deleted: list[sa.Row[*tuple[Any, ...]]] = []
    while candidates:
        deleted += store.db.write(delete_batch)
        del candidates[:_BATCH]
    return deleted


def _discard(store: Store, connection: sa.Connection, deleted_blobs: _Rows) -> None:
    rows = [{"name": name, "deleted_at": None} for name, *_ in deleted_blobs]
    connection.execute(store.db.upsert(discarded_objects, "deleted_at"), rows)


def _delete_discarded_objects(store: Store) -> None:
    """Deletes the bytes of discarded blobs, including those that an interrupted run left.

    Uploads avoid these names, so it does not matter how long the blob store takes.
    """
    name, deleted_at = discarded_objects.c.name, discarded_objects.c.deleted_at
    while True:
        with store.db.read() as connection:
            names = list(connection.scalars(sa.select(name).where(deleted_at.is_(None)).limit(_BATCH)))
        if not names:
            break
        with reaching_storage():
            store.blobs.objects.delete(names)
        store.db.execute(discarded_objects.update().where(name.in_(names)).values(deleted_at=Now()))
    _delete(store, discarded_objects, deleted_at < Now() - _NAME_RESERVED.total_seconds())
