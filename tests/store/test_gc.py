import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import sqlalchemy as sa

from graphmill.store import gc, jobs, results, tables
from graphmill.store.errors import NotFoundError
from tests.support.stored import finished_job, hashed, queued_job

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
with_s3 = pytest.mark.parametrize("deployment", ["sqlite", "postgresql+s3"], indirect=True)


def let_days_pass(store):
    for column in (tables.jobs.c.finished_at, tables.graphs.c.used_at, tables.blobs.c.used_at):
        store.db.execute(column.table.update().values({column: column - 2 * DAY.total_seconds()}))


@with_s3
def test_old_jobs_go_with_their_files_and_everything_in_use_stays(store):
    old, shared, waiting = finished_job(store, b"old"), finished_job(store, b"shared"), queued_job(store, b"waiting")
    old_report, size = results.artifact(store, "default", old.id, "report.json")
    let_days_pass(store)
    sharer = finished_job(store, b"shared")
    store.blobs.add([uploading := hashed(store, b"not yet referred to")])

    assert gc.collect(store, DAY, HOUR) == gc.Collected(jobs=2, graphs=1, blobs=2, bytes=len(b"old") + size)
    for job in (old, shared):
        with pytest.raises(NotFoundError):
            jobs.get(store, "default", job.id)
    kept = [waiting.graph_id, sharer.graph_id, results.artifact(store, "default", sharer.id, "report.json")[0]]
    assert all(map(store.blobs.objects.has, [*kept, uploading.digest]))
    assert not any(map(store.blobs.objects.has, [old.graph_id, old_report]))


@with_s3
def test_a_blob_that_is_uploaded_while_it_is_being_collected_survives(store, monkeypatch):
    store.blobs.add([hashed(store, b"model")])
    let_days_pass(store)
    deleting, delete = threading.Event(), store.blobs.objects.delete

    def slow_delete(digests):
        deleting.set()
        # Time for the upload to find the bytes still there, if nothing holds it back.
        threading.Event().wait(0.5)
        delete(digests)

    monkeypatch.setattr(store.blobs.objects, "delete", slow_delete)
    with ThreadPoolExecutor(1) as thread:
        collected = thread.submit(gc.collect, store, DAY, HOUR)
        assert deleting.wait(30)
        job = queued_job(store, b"model")
    assert collected.result().blobs == 1
    assert store.blobs.fetch(job.graph_id, store.settings.data_dir).read_bytes() == b"model"


@pytest.mark.parametrize("deployment", ["sqlite"], indirect=True)
def test_the_command_says_what_it_deleted(deployment):
    finished_job(deployment.store)
    assert deployment.command("gc", "--older-than", "soon").returncode == 2
    assert deployment.command("gc", "--older-than", "0s", "--grace", "0s").stdout.startswith(
        "deleted 1 jobs, 1 graphs and 2 blobs"
    )
    with deployment.store.db.read() as connection:
        assert not any(connection.execute(sa.select(table)).first() for table in tables.metadata.sorted_tables)
