import httpx
import pytest

from tests.support.backends import until
from tests.support.deployment import Api, tiny_model
from tests.support.service_fixtures import sqlite_only
from tests.support.stored import drop_queued, queue_copies


@pytest.fixture
def other(farm):
    with Api(farm.server.url, farm.token()) as api:
        yield api


def test_the_next_free_slot_goes_to_the_project_that_has_had_least(farm, api, other, tmp_path):
    (first, first_slot, _), (second, second_slot, _) = api.start_held(tmp_path), api.start_held(tmp_path)
    backlog = queue_copies(farm.store, api.start(priority=100, cache=False)["id"], 1000)
    # The other project's jobs come later and have a lower priority, which orders only them.
    late, early = other.start(priority=-100), other.start(priority=-99)
    first_slot.unlink()
    late, early = other.job(late, wait=90), other.job(early, wait=90)
    started_meanwhile = [job for job in api.get("/v1/jobs?limit=2000").json()["items"] if job["started_at"]][:-2]
    drop_queued(farm.store, backlog)
    second_slot.unlink()
    assert api.job(first)["finished_at"] <= early["started_at"] < late["started_at"]
    assert all(job["started_at"] > late["started_at"] for job in started_meanwhile)
    assert api.job(second, wait=90)["status"] == "succeeded"
    until(lambda: not farm.store.queue.holders())


def test_projects_with_equal_shares_take_turns(farm, api, other, tmp_path):
    with Api(farm.server.url, farm.token()) as third:
        (_, free_slot, _), (held, busy_slot, _) = third.start_held(tmp_path), third.start_held(tmp_path)
        jobs = [(client, client.start(spec={"verify": False})) for client in [api] * 4 + [other] * 4]
        free_slot.unlink()
        order = [client for client, job in sorted(jobs, key=lambda pair: pair[0].job(pair[1], wait=90)["started_at"])]
        busy_slot.unlink()
        third.job(held, wait=90)
    assert order in ([api, other] * 4, [other, api] * 4)


def test_a_job_that_waits_for_an_identical_one_leaves_its_slot(api, tmp_path):
    model = tiny_model()
    first, hold, _ = api.start_held(tmp_path, model=model)
    twins = [api.start(model, mischief={"hold": hold}) for _ in range(2)]
    assert api.run()["status"] == "succeeded"
    assert {(api.job(twin)["status"], api.job(twin)["stage"]) for twin in twins} == {
        ("queued", "waiting for an identical job")
    }
    hold.unlink()
    ended = [api.job(job, wait=90) for job in (first, *twins)]
    assert [(job["status"], job["cached"], job["attempts"]) for job in ended] == [
        ("succeeded", cached, 1) for cached in (False, True, True)
    ]


@sqlite_only
def test_a_waiting_job_does_the_work_itself_if_the_identical_one_is_cancelled(api, tmp_path):
    model = tiny_model()
    first, hold, child = api.start_held(tmp_path, model=model)
    twin = api.start(model, mischief={"hold": hold})
    until(lambda: api.job(twin)["stage"] == "waiting for an identical job")
    api.post(f"/v1/jobs/{first['id']}/cancel")
    until(lambda: hold.read_text() not in ("", str(child)), what="the second job to start")
    hold.unlink()
    twin = api.job(twin, wait=90)
    assert (twin["status"], twin["cached"]) == ("succeeded", False)


@sqlite_only
def test_large_layouts_keep_no_query_and_no_other_project_waiting(api, other, tmp_path):
    def stored(client, model):
        return f"/v1/graphs/{client.post('/v1/graphs', content=model).json()['id']}"

    holds = [tmp_path / name for name in "abc"]
    for hold in holds:
        with pytest.raises(httpx.ReadTimeout):
            api.get(stored(api, f"hold {hold}".encode()) + "/layout", timeout=0.5)
    until(holds[0].exists)
    try:
        assert api.get(stored(api, tiny_model()) + "/summary").json()["nodes"] == 3
        assert other.get(stored(other, tiny_model()) + "/layout").is_success
        assert sum(hold.exists() for hold in holds) == 1
    finally:
        for hold in holds:
            until(hold.exists)
            hold.unlink()
