"""Connections and transactions, the same on SQLite and PostgreSQL."""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from graphmill.retrying import backoff, retry
from graphmill.settings import ServiceSettings, SettingsError
from graphmill.store.checkpoints import Checkpoints
from graphmill.store.errors import UnavailableError

T = TypeVar("T")
CHANNEL = "graphmill"
_SQLITE_WAIT_S = 30
_MODE_RETRY_S = 2
_POOLED = "graphmill.pooled"


class Database:
    def __init__(self, settings: ServiceSettings) -> None:
        url = _url(settings)
        self.is_sqlite = url.drivername == "sqlite"
        self.engine = _sqlite_engine(url) if self.is_sqlite else _postgresql_engine(url, settings)
        # Each statement sees its own snapshot anyway, so a transaction around reads would only add round trips.
        self._reader = self.engine if self.is_sqlite else self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._sqlite_writer = threading.Lock()
        self._checkpoints = Checkpoints(Path(str(url.database))) if self.is_sqlite else None

    def close(self) -> None:
        if self._checkpoints:
            self._checkpoints.close()
        self.engine.dispose()

    @property
    def url(self) -> str:
        return self.engine.url.render_as_string(hide_password=False)

    @property
    def name(self) -> str:
        """The file or the database, for messages. It holds no password."""
        url = self.engine.url
        return str(url.database) if self.is_sqlite else f"the database {url.database} on {url.host or 'this machine'}"

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        with reaching_database(), self._reader.connect() as connection:
            yield connection

    def write(self, change: Callable[[sa.Connection], T], *, announce: bool = True) -> T:
        """Runs `change` in one transaction, and again if a constraint shows that it lost a race.

        With `announce=False`, processes that watch for commits need not be woken.
        """

        def transact() -> T:
            with reaching_database(), self._turn_to_write(), self.engine.begin() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                elif announce:
                    connection.exec_driver_sql(f"NOTIFY {CHANNEL}")
                return change(connection)

        try:
            result = retry(transact, sa.exc.IntegrityError, pauses=[0] * 3)
        except sa.exc.IntegrityError as error:
            raise UnavailableError("something that this request needs was removed meanwhile") from error
        if announce and self.is_sqlite:
            with suppress(OSError):  # the commit stands, and watchers see it at their next poll
                os.utime(self.name)  # SQLite has no notifications, so they wait for a change of the file's time
        return result

    @contextmanager
    def _turn_to_write(self) -> Iterator[None]:
        """SQLite's own writers wait by sleeping, which is slower than a lock among this process's threads."""
        if self.is_sqlite and not self._sqlite_writer.acquire(timeout=_SQLITE_WAIT_S):
            raise UnavailableError("the database is unavailable", "database is locked")
        try:
            yield
        finally:
            if self.is_sqlite:
                self._sqlite_writer.release()

    def execute(self, statement: sa.UpdateBase) -> int:
        """One statement as a transaction. Returns the number of rows changed."""
        return self.write(lambda connection: connection.execute(statement).rowcount)

    def upsert(self, table: sa.Table, *refreshed: str) -> sa.Insert:
        """An insert that, where the primary key is taken, updates these columns instead."""
        insert = sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)
        changes = {name: insert.excluded[name] for name in refreshed}
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)


def is_pooled(connection: sa.Connection | sa.PoolProxiedConnection) -> bool:
    """Returns whether the connection goes through a pooler such as PgBouncer.

    Each transaction may then get another session, so no setting, prepared statement, lock or `LISTEN` may outlast it.
    """
    return bool(connection.info.get(_POOLED))


def distinct_values(column: sa.ColumnElement[Any], *conditions: Any) -> sa.CTE:
    """Returns a row for each `value` of an indexed column, and then one with null.

    SELECT DISTINCT would read every row, so this skips from each value to the next.
    """
    least = sa.select(sa.func.min(column).label("value")).where(*conditions)
    found = least.cte("found", recursive=True)
    following = least.where(column > found.c.value).scalar_subquery()
    return found.union_all(sa.select(following).where(found.c.value.is_not(None)))


@contextmanager
def reaching_database() -> Iterator[None]:
    try:
        yield
    except sa.exc.TimeoutError as error:
        raise UnavailableError("the database is too busy") from error
    except sa.exc.DBAPIError as error:
        if not (error.connection_invalidated or isinstance(error, sa.exc.OperationalError)):
            raise
        raise UnavailableError("the database is unavailable", str(error.orig).splitlines()[0]) from error


def _url(settings: ServiceSettings) -> sa.URL:
    if settings.database_url is None:
        return sa.URL.create("sqlite", database=str(settings.data_dir.resolve() / "graphmill.db"))
    try:
        url = sa.make_url(settings.database_url)
    except (sa.exc.ArgumentError, ValueError):
        raise SettingsError("GRAPHMILL_DATABASE_URL is not a URL") from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(drivername="sqlite")
    raise SettingsError("GRAPHMILL_DATABASE_URL must be postgresql://USER@HOST/DATABASE or sqlite:///FILE")


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    options = {"isolation_level": "IMMEDIATE", "timeout": _SQLITE_WAIT_S}
    # The connection that was used last has the statements and the pages in its caches.
    engine = sa.create_engine(url, max_overflow=-1, pool_size=16, pool_use_lifo=True, connect_args=options)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in ("foreign_keys=ON", "synchronous=FULL", "wal_autocheckpoint=0"):  # see checkpoints.py
            connection.execute(f"PRAGMA {pragma}")
        # When two processes change a file's mode at once, one is refused without waiting.
        pauses = backoff(_MODE_RETRY_S, first=0.01)
        retry(lambda: connection.execute("PRAGMA journal_mode=WAL").fetchall(), sqlite3.OperationalError, pauses)

    return engine


def _postgresql_engine(url: sa.URL, settings: ServiceSettings) -> sa.Engine:
    defaults = {"connect_timeout": "5", "tcp_user_timeout": "15000", "keepalives_idle": "10"}
    engine = sa.create_engine(
        url.set(query={**defaults, **url.query}), pool_pre_ping=True, pool_size=8, max_overflow=8, pool_timeout=10
    )

    # A process that freezes inside a transaction must not hold its locks for ever.
    idle_limit = f"idle_in_transaction_session_timeout = {int(max(settings.worker_timeout_s, 10) * 1000)}"

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, record: sa.pool.ConnectionPoolEntry) -> None:
        # A pooler gives its clients process ids of its own.
        record.info[_POOLED] = connection.execute("SELECT pg_backend_pid()").fetchone() != (
            connection.info.backend_pid,
        )
        if record.info[_POOLED]:
            connection.prepare_threshold = None
        else:
            connection.execute(f"SET {idle_limit}")
        connection.commit()

    @sa.event.listens_for(engine, "begin")
    def configure_transaction(connection: sa.Connection) -> None:
        if is_pooled(connection) and connection.get_execution_options().get("isolation_level") != "AUTOCOMMIT":
            connection.exec_driver_sql(f"SET LOCAL {idle_limit}")

    return engine
