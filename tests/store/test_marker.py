"""A process must not work on a blob store that is not the farm's."""

import re
import shutil
from pathlib import Path

import pytest
import sqlalchemy as sa

from graphmill.settings import SettingsError
from graphmill.store import Store, jobs, tables
from graphmill.store.errors import UnavailableError
from tests.support.releases import RELEASES, restore
from tests.support.stored import finished_job, queued_job

on_sqlite = pytest.mark.parametrize("deployment", ["sqlite"], indirect=True)


def with_blobs_in(store, folder):
    return Store.open(store.settings.model_copy(update={"blob_url": str(folder)}))


@on_sqlite
def test_the_commands_refuse_another_store_and_touch_nothing(deployment, store, tmp_path):
    ended, waiting = finished_job(store, b"ended"), queued_job(store)
    deployment.env["GRAPHMILL_BLOB_URL"] = str(tmp_path / "other")
    gc = deployment.start("gc", "--older-than", "0s", "--grace", "0s")
    for process in (gc, deployment.worker(), deployment.serve()):
        assert process.popen.wait(60) == 2
        assert "GRAPHMILL_BLOB_URL" in process.log.read_text()
    assert [jobs.get(store, "default", job.id).status for job in (ended, waiting)] == ["succeeded", "queued"]


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_an_upgraded_farm_knows_its_store_by_its_blobs_whichever_process_starts_first(deployment, release, tmp_path):
    restore(release, deployment)
    shutil.copytree(release / "blobs", tmp_path / "stale_copy")
    with pytest.raises(SettingsError):
        with_blobs_in(deployment.store, tmp_path / "empty").blobs.verify_at_start(may_choose=True)
    assert deployment.store.blobs.verify_at_start(may_choose=False)
    with pytest.raises(SettingsError):
        with_blobs_in(deployment.store, tmp_path / "stale_copy").blobs.verify_at_start(may_choose=True)


@pytest.mark.parametrize("deployment", ["sqlite", "postgresql+s3"], indirect=True)
def test_the_api_chooses_the_store_of_a_new_farm(store, tmp_path):
    stray_worker = with_blobs_in(store, tmp_path / "other")
    assert not stray_worker.blobs.verify_at_start(may_choose=False)
    assert store.blobs.verify_at_start(may_choose=True)
    with pytest.raises(SettingsError):
        stray_worker.blobs.verify_at_start(may_choose=False)


@on_sqlite
def test_another_store_takes_no_upload_and_damages_no_blob_until_the_operator_marks_it(store, tmp_path):
    job, other = queued_job(store), with_blobs_in(store, tmp_path / "other")
    for use in (lambda: queued_job(other, b"upload"), lambda: other.blobs.fetch(job.graph_id, tmp_path)):
        with pytest.raises(UnavailableError) as refusal:
            use()
    with store.db.read() as connection:
        assert connection.scalars(sa.select(tables.blobs.c.damaged)).all() == [False]

    marker = Path(re.search(r"create the empty file (.*)", str(refusal.value))[1])
    marker.parent.mkdir()
    marker.touch()
    assert other.blobs.verify_at_start(may_choose=False)
