"""What waits in the queues, whether there is room for more, and whose turn it is.

Each question is a few seeks in an index, so jobs that wait for an absent worker cost the others nothing.
"""

from collections.abc import Iterable, Sequence
from functools import cache, partial

import sqlalchemy as sa

from graphmill.documents import Abilities
from graphmill.store import Store, queue, workers
from graphmill.store.database import distinct_values
from graphmill.store.errors import QueueFullError
from graphmill.store.jobs import VISIBLE, count
from graphmill.store.placement import Needs, split_partition_key
from graphmill.store.tables import IS_QUEUED, jobs

_MOST_KINDS = 100
"""How many different needs a project's queued jobs may have. Every poll of the queue looks at each."""

_QUEUED, _OF_PROJECT = sa.text(IS_QUEUED), jobs.c.project == sa.bindparam("project")
_IN_PARTITION = _QUEUED, _OF_PROJECT, jobs.c.needs == sa.bindparam("needs")
_PARTITION_SIZE = sa.select(sa.func.count()).where(*_IN_PARTITION)
_KINDS_OF_PROJECT = sa.select(sa.func.count(jobs.c.needs.distinct())).where(_QUEUED, _OF_PROJECT)
_IS_READY = jobs.c.postponed_until.is_(None)
_TOP_PRIORITY = sa.select(sa.func.max(jobs.c.priority)).where(*_IN_PARTITION, _IS_READY)
_FIRST = sa.select(sa.func.min(jobs.c.seq)).where(*_IN_PARTITION, _IS_READY, jobs.c.priority == sa.bindparam("top"))
_LAST_START = sa.select(sa.func.max(jobs.c.started_at)).where(_OF_PROJECT, VISIBLE)

_KIND = distinct_values(jobs.c.needs, _QUEUED, _IS_READY).c.value.label("kind")
_ANY = sa.exists().where(jobs.c.status == "queued")
_WAITING = sa.select(_KIND, _ANY.where(~VISIBLE), _ANY.where(~_IS_READY))
"""A row for each distinct need, and one with none."""


def require_room(store: Store, connection: sa.Connection, project: str, needs: str) -> None:
    """Jobs with other needs do not count, so those that no worker can take shut nobody out."""
    size = connection.execute(_PARTITION_SIZE, {"project": project, "needs": needs}).scalar_one()
    if size >= (limit := store.settings.max_queued_jobs):
        raise QueueFullError(f"project {project!r} has {limit} queued jobs, which is the limit")
    is_new_kind = needs and not size and len(connection.execute(_WAITING).all()) > _MOST_KINDS
    if is_new_kind and connection.execute(_KINDS_OF_PROJECT, {"project": project}).scalar_one() >= _MOST_KINDS:
        raise QueueFullError(
            f"project {project!r} has queued jobs for {_MOST_KINDS} kinds of worker, which is the limit"
        )


def waiting_queues(store: Store, worker: Abilities) -> tuple[list[str], bool]:
    """Returns the queues in which a job may be waiting for this worker, and whether any job is postponed."""
    with store.db.read() as connection:
        rows = connection.execute(_WAITING).all()
        visible = _needs_met(store, connection, worker, (row.kind for row in rows if row.kind is not None))
    _, hidden, postponed = rows[0]
    return [*([queue.JOBS] if visible else []), *([queue.DERIVATIONS, queue.LAYOUTS] if hidden else [])], postponed


def partitions_for(store: Store, worker: Abilities, partitions: Sequence[str]) -> list[str]:
    """Returns the partitions whose jobs this worker may take."""
    needs = {key: split_partition_key(key)[1] for key in partitions}
    if not any(needs.values()):
        return list(partitions)
    with store.db.read() as connection:
        met = _needs_met(store, connection, worker, needs.values())
    return [key for key in partitions if needs[key] in met]


def _needs_met(store: Store, connection: sa.Connection, worker: Abilities, kinds: Iterable[str]) -> set[str]:
    live = cache(partial(workers.abilities, store, connection))

    def is_met(needs: Needs) -> bool:
        """A worker that can do more in the job's runtime comes first, even if it is busy."""
        return bool(needs.takers([worker])) and (not needs.runtime or worker in needs.takers([worker, *live()]))

    return {kind for kind in kinds if is_met(Needs.parse(kind))}


def next_partition(store: Store, partitions: Sequence[str]) -> str:
    """Chooses the project with the fewest running jobs. In a tie, the one whose last job started longest ago wins.

    Of its partitions, the one with the oldest job of the highest priority is returned.
    """
    parts = {key: split_partition_key(key) for key in partitions}
    with store.db.read() as connection:

        def service_received(project: str) -> tuple[int, float]:
            return count(connection, project, "running"), connection.scalar(_LAST_START, {"project": project}) or 0

        def place_in_line(key: str) -> tuple[float, int]:
            which = dict(zip(("project", "needs"), parts[key], strict=True))
            if (top := connection.scalar(_TOP_PRIORITY, which)) is None:  # its job is being taken over
                return float("-inf"), 0
            return -top, connection.scalar(_FIRST, {**which, "top": top}) or 0

        chosen = min(dict.fromkeys(project for project, _ in parts.values()), key=service_received)
        own = [key for key in partitions if parts[key][0] == chosen]
        return min(own, key=place_in_line) if own[1:] else own[0]
