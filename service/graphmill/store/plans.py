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
class PlanPage:
    """Which job, and which page."""

    project: str
    job_id: str
    after: int | None
    limit: int


def assignments(store: Store, page: PlanPage, stream: int | None, node: str | None) -> Items:
    table = stream_assignments
    filters = [table.c[name] == value for name, value in {"stream": stream, "node": node}.items() if value is not None]
    with store.db.read() as connection:
        return _page(_select(connection, table, page, filters), page)


def events(store: Store, page: PlanPage, node: str | None) -> Items:
    table = stream_events
    filters = [] if node is None else [(table.c.record_after == node) | (table.c.wait_before == node)]
    with store.db.read() as connection:
        return _page(_select(connection, table, page, filters), page)


def partitions(store: Store, page: PlanPage, kind: str | None, node: str | None) -> Items:
    members = cluster_members.c
    filters = [] if kind is None else [clusters.c.kind == kind]
    if node is not None:
        same_cluster = (members.result == clusters.c.result) & (members.cluster == clusters.c.ordinal)
        filters.append(sa.exists().where(same_cluster, members.node == node))
    with store.db.read() as connection:
        rows = _select(connection, clusters, page, filters)
        if shown := {row.ordinal: row.fields for row in rows[: page.limit]}:
            query = sa.select(cluster_members).where(members.result == rows[0].result, members.cluster.in_(shown))
            for member in connection.execute(query.order_by(members.cluster, members.position)):
                shown[member.cluster]["nodes"].append(member.node)
    return _page(rows, page)


def _select(
    connection: sa.Connection, table: sa.Table, page: PlanPage, filters: Sequence[sa.ColumnElement[bool]]
) -> list[sa.Row[Any]]:
    """One row more than the page holds, to tell whether another follows."""
    result = jobs.require_succeeded(connection, page.project, page.job_id).result
    query = sa.select(table).where(table.c.result == result, *filters)
    if page.after is not None:
        query = query.where(table.c.ordinal > sa.literal(page.after, sa.BigInteger))
    return list(connection.execute(query.order_by(table.c.ordinal).limit(page.limit + 1)))


def _page(rows: list[sa.Row[Any]], page: PlanPage) -> Items:
    cursor = str(rows[page.limit - 1].ordinal) if len(rows) > page.limit else None
    return Items(items=[row.fields for row in rows[: page.limit]], next_cursor=cursor)
