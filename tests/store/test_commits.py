import errno
import threading
from queue import Empty, SimpleQueue

import pytest

from graphmill.settings import ServiceSettings
from graphmill.store import commits, tables
from graphmill.store.commits import watch_commits
from graphmill.store.database import Database


def test_only_an_announced_write_wakes_the_watchers(store):
    def write(name, announce):
        insert = tables.discarded_objects.insert().values(name=name)
        store.db.write(lambda connection: connection.execute(insert), announce=announce)

    calls, stop = SimpleQueue(), threading.Event()
    watch_commits(store.db, lambda: calls.put(True), 600, stop)
    try:
        assert calls.get(timeout=30)
        write("quiet", announce=False)
        with pytest.raises(Empty):
            calls.get(timeout=0.1)
        write("loud", announce=True)
        assert calls.get(timeout=30)
    finally:
        stop.set()
        write("last", announce=True)


def test_sqlite_is_polled_if_the_system_has_no_watch_left(tmp_path, monkeypatch, caplog):
    def refuse():
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(commits, "INotify", refuse)
    calls, stop = SimpleQueue(), threading.Event()
    watch_commits(Database(ServiceSettings(data_dir=tmp_path)), lambda: calls.put(True), 600, stop)
    try:
        assert calls.get(timeout=30) and calls.get(timeout=30)
    finally:
        stop.set()
    assert "cannot be watched" in caplog.text
