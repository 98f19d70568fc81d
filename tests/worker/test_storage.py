import pytest

from tests.support.deployment import Api, Deployment, tiny_model
from tests.support.service_fixtures import sqlite_only
from tests.support.stored import hashed


def stored(farm, digest):
    objects = farm.store.blobs.objects
    return b"".join(objects.stream(digest, range(objects.size(digest))))


def remove(farm, digest):
    farm.store.blobs.objects.delete([digest])


def corrupt(farm, digest):
    """Changes one bit, and keeps the size."""
    content = stored(farm, digest)
    farm.store.blobs.objects.put(digest, hashed(farm.store, content[:-1] + bytes([content[-1] ^ 1])).path)


def test_a_damaged_model_fails_its_job_with_the_cause_until_it_is_uploaded_again(farm, api):
    cases = []
    for damage, cause in ((remove, "is missing"), (corrupt, "is corrupt")):
        graph = api.post("/v1/graphs", content=(model := tiny_model())).json()["id"]
        damage(farm, graph)
        cases.append((model, cause, api.post("/v1/jobs", json={"graph_id": graph}).json()))
    for model, cause, job in cases:
        error = api.job(job, wait=90)["error"]
        assert (error["code"], f"{job['graph_id']} {cause}" in error["message"]) == ("damaged_blob", True)
        # Clients ask this to learn whether they must upload.
        assert api.get(f"/v1/graphs/{job['graph_id']}").status_code == 404
        assert api.run(model)["verdict"] == "passed"
        assert api.get(f"/v1/graphs/{job['graph_id']}").status_code == 200


@pytest.mark.parametrize("damage", [remove, corrupt])
def test_every_upload_repairs_a_model_whose_damage_no_job_has_met(farm, api, damage):
    graph = api.run(model := tiny_model(), {"verify": False})["graph_id"]
    for upload in (lambda: api.post("/v1/graphs", content=model), lambda: api.start(model, {"verify": False})):
        damage(farm, graph)
        upload()
        assert stored(farm, graph) == model


def test_a_result_that_lost_a_file_is_no_cache_hit_and_the_next_run_repairs_it(farm, api):
    job = api.run(model := tiny_model())
    whole = api.get(path := f"/v1/jobs/{job['id']}/artifacts/model.onnx")
    remove(farm, whole.headers["etag"].strip('"'))
    lost = api.get(path)
    assert (lost.status_code, lost.json()["code"]) == (410, "damaged_blob")
    assert not api.run(model)["cached"]
    assert api.get(path).content == whole.content


@sqlite_only
def test_a_lost_layout_is_drawn_again(farm, api):
    drawn = api.get(path := f"/v1/jobs/{api.run()['id']}/input/layout")
    remove(farm, drawn.headers["etag"].strip('"'))
    assert api.get(path).content == drawn.content


@sqlite_only
def test_a_result_that_the_machine_shaped_is_no_cache_hit(api):
    model = tiny_model()
    jobs = [api.run(model, mischief={"warn": "runtime_timeout"}) for _ in range(2)]
    assert [(job["status"], job["cached"]) for job in jobs] == [("succeeded", False)] * 2


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """A worker with two slots, little memory and little patience."""
    settings = {"storage_retry_s": 3, "job_memory_mb": 700, "worker_memory_mb": 900}
    with Deployment(tmp_path_factory.mktemp("small"), **settings) as deployment:
        yield Api(deployment.serve(workers=2).url)


def test_jobs_that_meet_a_full_disk_leave_their_slots_and_fail_in_the_end(small, tmp_path):
    (full := tmp_path / "full").touch()
    jobs = [small.start(mischief={"full_disk": full}) for _ in range(2)]
    meanwhile, jobs = small.run(), [small.job(job, wait=90) for job in jobs]
    for job in jobs:
        assert (job["error"]["code"], "disk is full" in job["error"]["message"]) == ("unavailable", True)
        assert meanwhile["started_at"] < job["finished_at"]


def test_the_largest_job_is_stopped_when_jobs_together_pass_the_workers_memory(small):
    smaller, larger = (small.start(mischief={"eat_mb": size}) for size in (300, 480))
    error = small.job(larger, wait=90)["error"]
    assert (error["code"], "together passed 900 MiB" in error["message"]) == ("out_of_memory", True)
    assert small.job(smaller)["status"] == "running"
    small.post(f"/v1/jobs/{smaller['id']}/cancel")
