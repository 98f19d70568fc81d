"""Notices commits by any process, so that the tables need no frequent polling."""

import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from inotify_simple import INotify, flags

from graphmill.store.database import CHANNEL, Database, is_pooled

log = logging.getLogger(__name__)
_FAST_POLL_S = 0.05


def watch_commits(db: Database, on_commit: Callable[[], None], poll_s: float, stop: threading.Event) -> None:
    """Calls back from a thread soon after each announced write, and at least every `poll_s` seconds, until `stop`."""
    source = _sqlite_commits if db.is_sqlite else _postgresql_commits

    def watch() -> None:
        while not stop.is_set():
            try:
                with closing(source(db, poll_s)) as commits:
                    for _ in commits:
                        if stop.is_set():
                            return
                        on_commit()
            except Exception as error:
                log.debug("cannot watch the database: %s", error)
                stop.wait(min(poll_s, 0.5))

    threading.Thread(target=watch, name="commits", daemon=True).start()


def _sqlite_commits(db: Database, poll_s: float) -> Generator[None]:
    with ExitStack() as stack:
        try:
            events = stack.enter_context(INotify())
            events.add_watch(db.name, flags.ATTRIB)
            wait: Callable[[], object] = partial(events.read, 1000 * poll_s)
        except OSError as error:  # other programs may have used up the user's watches
            log.warning("polling the database, since it cannot be watched: %s", error)
            wait = partial(time.sleep, _FAST_POLL_S)
        while True:
            yield
            wait()


def _postgresql_commits(db: Database, poll_s: float) -> Generator[None]:
    with closing(db.engine.raw_connection()) as borrowed:
        commits = _commits_behind_pooler if is_pooled(borrowed) else _announced_commits
        connection: Any = borrowed.driver_connection
        borrowed.detach()
        connection.autocommit = True
        yield from commits(connection, poll_s)


def _commits_behind_pooler(connection: Any, poll_s: float) -> Iterator[None]:
    """A pooler does not deliver notifications, but the server's snapshot changes with each write that commits."""
    seen, due = None, 0.0
    while True:
        version = connection.execute("SELECT txid_current_snapshot()::text").fetchall()
        if version != seen or time.monotonic() > due:
            seen, due = version, time.monotonic() + poll_s
            yield
        time.sleep(_FAST_POLL_S)


def _announced_commits(connection: Any, poll_s: float) -> Iterator[None]:
    connection.execute(f"LISTEN {CHANNEL}")
    while True:
        yield
        list(connection.notifies(timeout=poll_s, stop_after=1))
