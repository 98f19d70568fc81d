from pathlib import Path

from tests.support.backends import until
from tests.support.deployment import is_running
from tests.support.service_fixtures import sqlite_only


def test_cancelling_kills_the_child_and_frees_the_slot(api, tmp_path):
    job, _, child = api.start_held(tmp_path)
    assert api.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
    until(lambda: not is_running(child))
    assert api.post(f"/v1/jobs/{job['id']}/cancel").json()["status"] == "cancelled"
    done = api.run()
    assert api.post(f"/v1/jobs/{done['id']}/cancel").status_code == 409
    assert api.job(done)["status"] == "succeeded"


def test_deleting_a_running_job_kills_the_child(api, tmp_path):
    job, _, child = api.start_held(tmp_path)
    api.delete(f"/v1/jobs/{job['id']}")
    assert until(lambda: not is_running(child))


def test_higher_priorities_run_first_and_a_cancelled_job_never(api, tmp_path):
    (_, first_slot, _), (last, second_slot, _) = api.start_held(tmp_path), api.start_held(tmp_path)
    jobs = [api.start(priority=priority) for priority in (0, -100, 100, 0, 7)]
    cancelled = api.start(priority=100)
    api.post(f"/v1/jobs/{cancelled['id']}/cancel")
    first_slot.unlink()
    started = [api.job(job, wait=90)["started_at"] for job in jobs]
    second_slot.unlink()
    assert sorted(range(5), key=started.__getitem__) == [2, 4, 0, 3, 1]
    assert (api.job(cancelled)["started_at"], api.job(last, wait=90)["status"]) == (None, "succeeded")


@sqlite_only
def test_a_job_past_its_time_limit_is_killed(api, tmp_path):
    job, _, child = api.start_held(tmp_path, timeout_s=1)
    error = api.job(job, wait=90)["error"]
    assert error == {"code": "timeout", "message": "the job passed its time limit of 1 s in the mischief stage"}
    assert not is_running(child)


@sqlite_only
def test_a_job_past_its_memory_limit_is_killed(api):
    for eaten in (400, 100_000):
        job = api.run(mischief={"eat_mb": eaten}, memory_mb=300)
        assert (job["error"]["code"], job["attempts"]) == ("out_of_memory", 1)
    assert api.run(memory_mb=300)["verdict"] == "passed"


@sqlite_only
def test_the_memory_limit_covers_the_runtime_and_never_weakens_a_verdict(api):
    text = (Path(__file__).parents[1] / "faults/large_intermediate.onnxtxt").read_text()
    for rows in ("1164800", str(2**45)):  # the system refuses the second at once
        job = api.run(text.replace("1164800", rows).encode(), memory_mb=200)
        assert (job["status"], job["error"]["code"]) == ("failed", "out_of_memory")
    job = api.run((Path(__file__).parents[1] / "faults/batch_only_named_dynamic.onnxtxt").read_bytes(), memory_mb=200)
    assert (job["verdict"], job["warnings"]) == ("passed", 1)


def test_a_job_that_crashes_fails_after_three_tries_and_its_neighbour_never_notices(api, tmp_path):
    neighbour, hold, _ = api.start_held(tmp_path)
    job = api.run(mischief={"crash": True})
    assert (job["error"]["code"], job["attempts"]) == ("crashed", 3)
    assert "Segmentation fault" in job["error"]["message"]
    hold.unlink()
    neighbour = api.job(neighbour, wait=90)
    assert (neighbour["status"], neighbour["attempts"]) == ("succeeded", 1)


@sqlite_only
def test_a_fault_in_the_engine_fails_the_job_and_is_logged(farm, api):
    job = api.run(mischief={"fault": "oops"})
    assert (job["error"]["code"], job["attempts"]) == ("internal_error", 1)
    assert "KeyError: 'oops'" in farm.server.logged(job_id=job["id"], level="error")["traceback"]


@sqlite_only
def test_a_job_waits_out_a_full_disk(api, tmp_path):
    (full := tmp_path / "full").touch()
    job = api.start(mischief={"full_disk": full})
    until(lambda: api.job(job)["stage"] == "waiting for storage")
    full.unlink()
    job = api.job(job, wait=90)
    assert (job["status"], job["attempts"]) == ("succeeded", 1)
