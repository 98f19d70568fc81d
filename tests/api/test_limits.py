import resource
from contextlib import closing

import pytest

from graphmill.demo import example_model
from tests.support.backends import Postgres, until
from tests.support.deployment import Api, Deployment, tiny_model


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    settings = {"max_upload_bytes": "1MiB", "max_queued_jobs": 2, "max_nodes": 10}
    with Deployment(tmp_path_factory.mktemp("limited"), **settings) as deployment:
        deployment.server = deployment.serve(workers=0)
        yield deployment


def test_an_upload_past_the_limit_is_refused_while_it_streams(limited):
    api, sent = Api(limited.server.url, limited.token()), 0

    def endless():
        nonlocal sent
        while sent < 2**30:
            sent += 2**16
            yield bytes(2**16)

    for response in (api.post_job(bytes(2**20)), api.post("/v1/graphs", content=endless())):
        assert (response.status_code, "1048576 bytes" in response.json()["detail"]) == (413, True)
    assert sent < 2**28
    assert list(limited.folder.glob("data/scratch/api/*/*")) == []


def test_a_full_queue_refuses_only_its_own_project_and_only_until_there_is_room(limited):
    api, other = (Api(limited.server.url, limited.token()) for _ in range(2))
    first, _ = api.start(), api.start()
    refusal = api.post_job()
    assert (refusal.status_code, refusal.headers["retry-after"], refusal.json()["code"]) == (429, "5", "queue_full")
    assert other.post_job().status_code == 202
    api.post(f"/v1/jobs/{first['id']}/cancel")
    assert api.post_job().status_code == 202


def test_the_engines_limits_come_from_the_workers_settings(limited):
    api, worker = Api(limited.server.url, limited.token()), limited.worker()
    job = api.run(example_model().SerializeToString())
    worker.kill()
    assert (job["error"]["code"], "10" in job["error"]["message"]) == ("limit_exceeded", True)


def test_a_full_disk_gives_503_and_loses_nothing(tmp_path):
    with Deployment(tmp_path, log_level="info") as deployment:
        server = deployment.serve(workers=0)
        api = Api(server.url)
        accepted = api.start()
        usual = resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE)
        # First an upload does not fit, then not even a row does.
        for room, model in ((2**20, bytes(2**21)), (1000, tiny_model())):
            resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, (room, usual[1]))
            response = api.post_job(model)
            assert (response.status_code, "retry-after" in response.headers) == (503, True)
        assert api.get("/readyz").status_code == 503
        resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, usual)
        deployment.worker()
        assert api.job(accepted, wait=90)["status"] == "succeeded"
        assert [job["id"] for job in api.get("/v1/jobs").json()["items"]] == [accepted["id"]]


def test_an_unreachable_database_gives_503_and_a_running_job_outlasts_it(tmp_path, postgres):
    with closing(Postgres()) as database, Deployment(tmp_path, database_url=database.new_database()) as deployment:
        api = Api(deployment.serve().url)
        job, hold, _ = api.start_held(tmp_path)
        database.crash()
        hold.unlink()
        assert {api.post_job().status_code, api.get("/v1/jobs").status_code, api.get("/readyz").status_code} == {503}
        assert api.get("/healthz").status_code == 200
        database.start()
        until(lambda: api.get("/readyz").is_success)
        ended = api.job(job, wait=90)
        assert (ended["status"], ended["attempts"]) == ("succeeded", 1)
