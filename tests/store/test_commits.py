import threading
from queue import Empty, SimpleQueue

import pytest

from graphmill.store import tables
from graphmill.store.commits import watch_commits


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
