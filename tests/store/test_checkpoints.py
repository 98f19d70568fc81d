"""SQLite's write-ahead log must not outlive the commits in it."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path

import pytest

from graphmill.store.checkpoints import Checkpoints
from tests.support.backends import until
from tests.support.stored import queued_job

pytestmark = pytest.mark.parametrize("deployment", ["sqlite"], indirect=True)


def jobs_in(database):
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return [id for (id,) in connection.execute("SELECT id FROM jobs ORDER BY seq")]


def test_the_log_is_emptied_soon_after_a_commit(store, tmp_path):
    job = queued_job(store)
    until(lambda: not Path(f"{store.db.name}-wal").stat().st_size)
    store.db.close()
    assert jobs_in(shutil.copy(store.db.name, tmp_path / "copy.db")) == [job.id]


def test_a_backup_may_be_copied_over_the_file_of_a_stopped_service(deployment, tmp_path):
    server = deployment.serve(workers=0)
    assert server.url
    assert deployment.command("token", "create").returncode == 0
    database = tmp_path / "data/graphmill.db"
    with closing(sqlite3.connect(database)) as source, closing(sqlite3.connect(tmp_path / "backup.db")) as backup:
        source.backup(backup)
    assert deployment.command("token", "create").returncode == 0
    server.kill()
    shutil.copyfile(tmp_path / "backup.db", database)
    with closing(sqlite3.connect(database)) as restored:
        assert restored.execute("SELECT count(*) FROM tokens").fetchall() == [(1,)]


def test_no_checkpoint_runs_beside_a_writer(store):
    store.db.close()
    with store.db.read() as connection, ThreadPoolExecutor() as pool:
        assert connection.exec_driver_sql("PRAGMA wal_autocheckpoint").scalar() == 0
        job, log = queued_job(store), Path(f"{store.db.name}-wal")
        with closing(sqlite3.connect(store.db.name)) as writer:
            writer.execute("BEGIN IMMEDIATE")
            changed_at = Path(store.db.name).stat().st_mtime_ns
            checkpoint = pool.submit(Checkpoints(Path(store.db.name)).close)
            assert not wait([checkpoint], timeout=0.3).done
            assert Path(store.db.name).stat().st_mtime_ns == changed_at
        checkpoint.result()
        assert (log.stat().st_size, jobs_in(store.db.name)) == (0, [job.id])
