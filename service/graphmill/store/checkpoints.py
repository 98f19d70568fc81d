"""Moves SQLite's write-ahead log into the database file, in place of SQLite's automatic checkpoints.

Those run while another connection writes, and before SQLite 3.51.3 that can corrupt the database. They also leave
their pages in the log, from where SQLite would apply them to a restored backup. The checkpoints here take the lock for
writing first, and leave the log empty.
"""

import atexit
import logging
import sqlite3
import threading
from contextlib import closing
from pathlib import Path

log = logging.getLogger(__name__)
_PAUSE_S = 0.5
_LOCK_WAIT_S = 2_000_000
"""About the longest that SQLite can wait. A checkpoint that gave up waiting would go on without the lock."""
_CLOSING_S = 5


class Checkpoints:
    def __init__(self, database: Path) -> None:
        self._database = database.resolve()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="checkpoints", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def close(self) -> None:
        """Makes a last checkpoint, unless a frozen process holds the lock."""
        atexit.unregister(self.close)
        self._closed.set()
        self._thread.join(_CLOSING_S)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._closed.wait(_PAUSE_S)
            try:
                self._empty_log()
            except (OSError, sqlite3.Error) as error:
                log.debug("no checkpoint: %s", error)

    def _empty_log(self) -> None:
        if Path(f"{self._database}-wal").stat().st_size:
            with closing(sqlite3.connect(self._database, timeout=_LOCK_WAIT_S)) as connection:
                connection.execute("PRAGMA synchronous=FULL")
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
