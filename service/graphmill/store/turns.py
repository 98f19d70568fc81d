"""Decides which project gets the next free slot."""

from collections.abc import Sequence

import sqlalchemy as sa

from graphmill.store import Store
from graphmill.store.jobs import VISIBLE, count
from graphmill.store.tables import jobs

_LAST_START = sa.select(sa.func.max(jobs.c.started_at)).where(jobs.c.project == sa.bindparam("project"), VISIBLE)


def next_project(store: Store, waiting: Sequence[str]) -> str:
    """Returns the project with the fewest running jobs. In a tie, the one whose last job started longest ago wins."""
    with store.db.read() as connection:

        def service_received(project: str) -> tuple[int, float]:
            return count(connection, project, "running"), connection.scalar(_LAST_START, {"project": project}) or 0

        return min(waiting, key=service_received)
