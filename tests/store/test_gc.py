from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import sqlalchemy as sa

from graphmill.engine.formats.folders import MARKER
from graphmill.store import gc, graphs, jobs, results, tables
from graphmill.store.errors import NotFoundError, UnavailableError
from tests.support.stored import finished_job, hashed, queued_job

DAY, HOUR = timedelta(days=1), timedelta(hours=1)
with_s3 = pytest.mark.parametrize("deployment", ["sqlite", "postgresql+s3"], indirect=True)


def let_days_pass(store):
    for column in (tables.jobs.c.finished_at, tables.graphs.c.used_at, tables.blobs.c.used_at):
        store.db.execute(column.table.update().values({column: column - 2 * DAY.total_seconds()}))


def is_stored(store, name):
    try:
        with TemporaryDirectory() as folder:
            return store.blobs.objects.fetch(name, Path(folder)).exists()
    except FileNotFoundError:
        return False


@with_s3
def test_old_jobs_go_with_their_files_and_everything_in_use_stays(store):
    old, shared, waiting = finished_job(store, b"old"), finished_job(store, b"shared"), queued_job(store, b"waiting")
    old_report, size = results.artifact(store, "default", old.id, "report.json")
    let_days_pass(store)
    sharer = finished_job(store, b"shared")
    store.blobs.add([uploading := hashed(store, b"not yet referred to")], lambda _: None)

    assert gc.collect(store, DAY, HOUR) == gc.Collected(jobs=2, graphs=1, blobs=2, bytes=len(b"old") + size)
    for job in (old, shared):
        with pytest.raises(NotFoundError):
            jobs.get(store, "default", job.id)
    kept = [waiting.graph_id, sharer.graph_id, results.artifact(store, "default", sharer.id, "report.json")[0]]
    assert all(is_stored(store, digest) for digest in (*kept, uploading.digest))
    assert not any(is_stored(store, digest) for digest in (old.graph_id, old_report))


def test_an_old_folder_goes_but_for_the_files_that_a_newer_one_took_over(store):
    shared, own = hashed(store, b"shared"), hashed(store, b"own")
    graphs.add(store, "default", graphs.GraphUpload("old", hashed(store, MARKER), {"a.onnx": shared, "b/c": own}))
    let_days_pass(store)
    newer = graphs.GraphUpload("new", hashed(store, MARKER), {}, stored={"a.onnx": shared.digest})
    graphs.add(store, "default", newer)

    assert gc.collect(store, DAY, HOUR) == gc.Collected(jobs=0, graphs=1, blobs=1, bytes=own.bytes)
    assert graphs.missing(store, "default", [shared.digest, own.digest]) == [own.digest]
    assert [is_stored(store, file.digest) for file in (newer.model, shared, own)] == [True, True, False]


@with_s3
def test_a_blob_that_is_uploaded_while_it_is_being_collected_survives(store, monkeypatch):
    store.blobs.add([hashed(store, b"model")], lambda _: None)
    let_days_pass(store)
    delete, accepted = store.blobs.objects.delete, []

    def slow_delete(names):
        # No transaction is open, so none can time out. The upload ends before the blob store acts.
        assert store.db.engine.pool.checkedout() == 0
        accepted.append(queued_job(store, b"model"))
        delete(names)

    monkeypatch.setattr(store.blobs.objects, "delete", slow_delete)
    assert gc.collect(store, DAY, HOUR).blobs == 1
    (job,) = accepted
    delete([job.graph_id])  # a repeated request that arrives late
    assert store.blobs.fetch(job.graph_id, store.settings.data_dir).read_bytes() == b"model"


@with_s3
@pytest.mark.parametrize("arrives_after_gc", [False, True])
def test_an_upload_that_outlasts_the_grace_period_is_stored_again(store, monkeypatch, arrives_after_gc):
    store.blobs.verify(may_choose=True)
    put, collected = store.blobs.objects.put, []

    def slow_put(name, file):
        put(name, file)
        if not collected:
            let_days_pass(store)
            collected.append(gc.collect(store, DAY, HOUR).blobs)
            if arrives_after_gc:
                put(name, file)

    monkeypatch.setattr(store.blobs.objects, "put", slow_put)
    job = queued_job(store, b"model")
    assert collected == [1]
    gc.collect(store, DAY, HOUR)
    assert not is_stored(store, job.graph_id)  # the first copy
    assert store.blobs.fetch(job.graph_id, store.settings.data_dir).read_bytes() == b"model"


@with_s3
def test_the_next_run_deletes_the_bytes_that_an_interrupted_one_left(store, monkeypatch):
    store.blobs.add([file := hashed(store, b"model")], lambda _: None)
    let_days_pass(store)
    with monkeypatch.context() as patch, pytest.raises(UnavailableError):
        patch.setattr(store.blobs.objects, "delete", lambda _: (store.settings.data_dir / "gone").stat())
        gc.collect(store, DAY, HOUR)
    assert is_stored(store, file.digest)
    gc.collect(store, DAY, HOUR)
    assert not is_stored(store, file.digest)


@pytest.mark.parametrize("deployment", ["sqlite"], indirect=True)
def test_the_command_says_what_it_deleted(deployment):
    finished_job(deployment.store)
    assert deployment.command("gc", "--older-than", "soon").returncode == 2
    assert deployment.command("gc", "--older-than", "0s", "--grace", "0s").stdout.startswith(
        "deleted 1 jobs, 1 graphs and 2 blobs"
    )
    with deployment.store.db.read() as connection:
        filled = [table for table in tables.metadata.sorted_tables if connection.execute(sa.select(table)).first()]
    assert filled == [tables.discarded_objects, tables.farm]
