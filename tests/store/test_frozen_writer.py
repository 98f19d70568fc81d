"""What docs/operations.md says of a process that freezes inside a transaction."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from graphmill.store import jobs
from tests.support.backends import until
from tests.support.deployment import Process
from tests.support.stored import queued_job

_FREEZE = """
import os, signal, sqlite3, sys
connection = sqlite3.connect(sys.argv[1])
connection.execute("UPDATE jobs SET status = 'failed'")
print("in a transaction", flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
"""


@pytest.mark.parametrize("deployment", ["sqlite"], indirect=True)
def test_on_sqlite_every_write_waits_until_the_frozen_process_is_killed(deployment, store, tmp_path):
    earlier = queued_job(store)
    frozen = Process([sys.executable, "-c", _FREEZE, store.db.engine.url.database], deployment.env, tmp_path / "log")
    with ThreadPoolExecutor() as pool:
        try:
            until(lambda: "in a transaction" in frozen.log.read_text())
            later = pool.submit(queued_job, store, b"another model")
            assert not wait([later], timeout=0.5).done
            assert jobs.get(store, "default", earlier.id).status == "queued"
        finally:
            frozen.kill()
        assert [jobs.get(store, "default", job.id).status for job in (earlier, later.result())] == ["queued"] * 2
