"""Pages of a job's stream plan and partition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from graphmill.documents import Page
from graphmill.store import Store, jobs
from graphmill.store.tables import cluster_members, clusters, stream_assignments, stream_events

Items = Page[dict[str, Any]]


@dataclass(frozen=True)
class Window:
    """Which job, and which page."""

    project: str
    job_id: str
    after: int | None
    limit: int


def assignments(store: Store, window: Window, stream: int | None, node: str | None) -> Items:
    table = stream_assignments
    filters = [
        column == value for column, value in ((table.c.stream, stream), (table.c.node, node)) if value is not None
    ]
    with store.db.read() as connection:
        return _page(_select(connection, table, window, filters), window)


def events(store: Store, window: Window, node: str | None) -> Items:
    table = stream_events
    filters = [] if node is None else [(table.c.record_after == node) | (table.c.wait_before == node)]
    with store.db.read() as connection:
        return _page(_select(connection, table, window, filters), window)


def partitions(store: Store, window: Window, kind: str | None, node: str | None) -> Items:
    members = cluster_members.c
    filters = [] if kind is None else [clusters.c.kind == kind]
    if node is not None:
        same_cluster = (members.result == clusters.c.result) & (members.cluster == clusters.c.ordinal)
        filters.append(sa.exists().where(same_cluster, members.node == node))
    with store.db.read() as connection:
        rows = _select(connection, clusters, window, filters)
        if shown := {row.ordinal: row.fields for row in rows[: window.limit]}:
            query = sa.select(cluster_members).where(members.result == rows[0].result, members.cluster.in_(shown))
            for member in connection.execute(query.order_by(members.cluster, members.position)):
                shown[member.cluster]["nodes"].append(member.node)
    return _page(rows, window)


def _select(
    connection: sa.Connection, table: sa.Table, window: Window, filters: Sequence[sa.ColumnElement[bool]]
) -> list[sa.Row[Any]]:
    """One row more than the page holds, to tell whether another follows."""
    result = jobs.require_succeeded(connection, window.project, window.job_id).result
    query = sa.select(table).where(table.c.result == result, *filters)
    if window.after is not None:
        query = query.where(table.c.ordinal > sa.literal(window.after, sa.BigInteger))
    return list(connection.execute(query.order_by(table.c.ordinal).limit(window.limit + 1)))


def _page(rows: list[sa.Row[Any]], window: Window) -> Items:
    cursor = str(rows[window.limit - 1].ordinal) if len(rows) > window.limit else None
    return Items(items=[row.fields for row in rows[: window.limit]], next_cursor=cursor)
