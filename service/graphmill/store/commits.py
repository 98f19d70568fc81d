"""Notices commits by any process, so that the tables need no frequent polling."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from graphmill.store.database import CHANNEL, Database, is_pooled

log = logging.getLogger(__name__)
_SQLITE_POLL_S = 0.004
_POOLER_POLL_S = 0.05


def watch_commits(db: Database, on_commit: Callable[[], None], poll_s: float, stop: threading.Event) -> None:
    """Calls back from a thread soon after each announced write, and at least every `poll_s` seconds, until `stop`."""

    def watch() -> None:
        while not stop.is_set():
            try:
                with closing(db.engine.raw_connection()) as borrowed:
                    on_postgresql = _commits_behind_pooler if is_pooled(borrowed) else _announced_commits
                    commits = _sqlite_commits if db.is_sqlite else on_postgresql
                    connection = borrowed.driver_connection
                    borrowed.detach()
                    for _ in commits(connection, poll_s):
                        if stop.is_set():
                            return
                        on_commit()
            except Exception as error:
                log.debug("cannot watch the database: %s", error)
                stop.wait(min(poll_s, 0.5))

    threading.Thread(target=watch, name="commits", daemon=True).start()


def _sqlite_commits(connection: Any, poll_s: float) -> Iterator[None]:
    return _changed_answers(connection, "PRAGMA user_version", _SQLITE_POLL_S, poll_s)


def _commits_behind_pooler(connection: Any, poll_s: float) -> Iterator[None]:
    """A pooler does not deliver notifications, but the server's snapshot changes with each write that commits."""
    connection.autocommit = True
    return _changed_answers(connection, "SELECT txid_current_snapshot()::text", _POOLER_POLL_S, poll_s)


def _changed_answers(connection: Any, query: str, pause_s: float, poll_s: float) -> Iterator[None]:
    seen, due = None, 0.0
    while True:
        version = connection.execute(query).fetchall()
        if version != seen or time.monotonic() > due:
            seen, due = version, time.monotonic() + poll_s
            yield
        time.sleep(pause_s)


def _announced_commits(connection: Any, poll_s: float) -> Iterator[None]:
    connection.autocommit = True
    connection.execute(f"LISTEN {CHANNEL}")
    while True:
        yield
        list(connection.notifies(timeout=poll_s, stop_after=1))
