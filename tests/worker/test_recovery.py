import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from graphmill import Client
from graphmill.store import tables
from tests.support.backends import Postgres, free_ports, until
from tests.support.deployment import Api, Deployment, is_running, tiny_model


def release_next_try(hold, earlier_child):
    until(lambda: hold.read_text() not in ("", str(earlier_child)), what="another try")
    hold.unlink()


def test_after_kill_9_finished_jobs_are_there_and_interrupted_ones_resume_at_once(tmp_path):
    # With this timeout, only seeing that the worker's process is gone can resume the job.
    with Deployment(tmp_path, worker_timeout_s=3600) as deployment:
        server = deployment.serve()
        api = Api(server.url)
        finished = api.run()
        result = api.get(f"/v1/jobs/{finished['id']}/artifacts/model.onnx").content
        interrupted, hold, child = api.start_held(tmp_path)
        queued, worker = api.start(), api.get("/v1/workers").json()["items"][0]["pid"]
        server.kill()
        until(lambda: not is_running(child) and not is_running(worker))

        api = Api(deployment.serve().url)
        release_next_try(hold, child)
        assert api.job(finished) == finished
        assert api.get(f"/v1/jobs/{finished['id']}/artifacts/model.onnx").content == result
        ended = [api.job(job, wait=90) for job in (interrupted, queued)]
        assert [(job["status"], job["attempts"]) for job in ended] == [("succeeded", 2), ("succeeded", 1)]
        assert len(list(tmp_path.glob("data/scratch/*/*"))) == 2


@pytest.mark.slow
def test_a_job_that_takes_its_worker_down_fails_after_three_tries(tmp_path):
    with Deployment(tmp_path) as deployment:
        api = Api(deployment.serve().url)
        job, hold, child = api.start_held(tmp_path)
        for _ in range(3):
            until(lambda: hold.read_text() and is_running(int(hold.read_text())))
            child = int(hold.read_text())
            os.kill(api.get("/v1/workers").json()["items"][-1]["pid"], signal.SIGKILL)
            until(lambda child=child: not is_running(child))
        job = api.job(job, wait=90)
        assert (job["error"]["code"], job["attempts"]) == ("worker_lost", 3)


@pytest.mark.slow
def test_sigterm_lets_the_running_job_finish_and_takes_no_other(tmp_path):
    with Deployment(tmp_path) as deployment:
        server = deployment.serve()
        api = Api(server.url)
        (running, hold, _), queued = api.start_held(tmp_path), api.start()
        server.signal(signal.SIGTERM)
        server.logged(message="worker draining")
        assert api.get("/readyz").status_code == 503
        hold.unlink()
        assert server.popen.wait(60) == 0
        api = Api(deployment.serve(workers=0).url)
        assert [api.job(job)["status"] for job in (running, queued)] == ["succeeded", "queued"]
        assert api.get("/v1/workers").json()["items"] == []


@pytest.mark.slow
def test_a_job_that_outlasts_the_drain_goes_back_to_the_queue_uncounted(tmp_path):
    with Deployment(tmp_path, drain_s=0, worker_timeout_s=3600) as deployment:
        worker, api = deployment.worker(), Api(deployment.serve(workers=0).url)
        job, hold, child = api.start_held(tmp_path)
        worker.signal(signal.SIGTERM)
        assert worker.popen.wait(60) == 0
        assert api.job(job)["status"] == "queued"
        deployment.worker()
        release_next_try(hold, child)
        job = api.job(job, wait=90)
        assert (job["status"], job["attempts"]) == ("succeeded", 1)


@pytest.mark.parametrize("deployment", ["postgresql"], indirect=True)
def test_workers_keep_their_own_slot_counts_and_one_takes_over_from_another_that_is_killed(deployment, tmp_path):
    # With its own data folder, the survivor is as if on another machine: only missing heartbeats tell it of the death.
    deployment.env |= {"GRAPHMILL_WORKER_TIMEOUT_S": "4", "GRAPHMILL_BLOB_URL": str(tmp_path / "shared")}
    survivor = deployment.start("worker", "--slots", 2, "--data-dir", tmp_path / "other")
    victim, api = deployment.worker(slots=1), Api(deployment.serve(workers=0).url)
    for worker in (survivor, victim):
        worker.logged(message="worker started")
    held, waiting = [api.start_held(tmp_path) for _ in range(3)], api.start(wait=0.5)
    assert waiting["status"] == "queued"
    workers = api.get("/v1/workers").json()["items"]
    assert sorted((worker["slots"], worker["running"]) for worker in workers) == [(1, 1), (2, 2)]

    lost = victim.logged(message="job started")["job_id"]
    victim.kill()
    for job, hold, child in sorted(held, key=lambda entry: entry[0]["id"] == lost):
        release_next_try(hold, child) if job["id"] == lost else hold.unlink()
    ended = [api.job(job, wait=90) for job in (waiting, *(job for job, _, _ in held))]
    for job in ended:
        assert (job["verdict"], job["attempts"]) == ("passed", 2 if job["id"] == lost else 1)


@pytest.mark.slow
def test_200_jobs_each_end_with_one_result_through_kills_a_freeze_and_a_database_crash(tmp_path, postgres):
    (port,) = free_ports(1)
    with (
        closing(Postgres()) as database,
        Deployment(tmp_path, database_url=database.new_database(), worker_timeout_s=3) as farm,
        Client(f"http://127.0.0.1:{port}", retry_s=60) as client,
        ThreadPoolExecutor(4) as submitters,
    ):

        def on_its_own_machine(name):
            return farm.start("worker", "--slots", 1, "--data-dir", tmp_path / name)

        def count(condition):
            with farm.store.db.read() as connection:
                return connection.scalar(sa.select(sa.func.count()).select_from(tables.jobs).where(condition))

        def strike(worker, number):
            """Signals the worker while it holds a job."""
            mine = tables.jobs.c.worker == worker.logged(message="worker started")["worker_id"]

            def caught():
                worker.signal(signal.SIGSTOP)
                return count(mine & (tables.jobs.c.status == "running")) or worker.signal(signal.SIGCONT)

            until(caught)
            worker.signal(number)

        def submit(number):
            permits.acquire()
            (model := tmp_path / f"{number}.onnx").write_bytes(tiny_model(number))
            return client.submit(model, profile=tmp_path / "slow").id

        (tmp_path / "slow").write_text('{"mischief": {"sleep": 0.1}}')
        farm.env["GRAPHMILL_BLOB_URL"] = str(tmp_path / "shared")
        # All four migrate the empty database at once.
        server, workers = farm.serve(workers=0, port=port), [on_its_own_machine(name) for name in "abc"]
        for worker in workers:
            worker.logged(message="worker started")
        # Jobs are let in by the batch, so that each fault meets both submissions and running jobs.
        permits = threading.Semaphore(40)
        submissions = submitters.map(submit, range(1, 201))
        try:
            strike(workers[0], signal.SIGKILL)
            workers[0] = on_its_own_machine("d")
            permits.release(40)
            strike(workers[1], signal.SIGSTOP)
            permits.release(40)
            server.kill()
            farm.serve(workers=0, port=port)
            until(lambda: count(tables.jobs.c.attempts > 1) >= 2, what="both takeovers")
            workers[1].signal(signal.SIGCONT)
            permits.release(40)
            strike(workers[2], signal.SIGCONT)
            database.crash()
            database.start()
            permits.release(40)
            strike(workers[2], signal.SIGKILL)
        finally:
            permits.release(200)

        ids = list(submissions)
        assert [client.wait(id).status for id in ids] == ["succeeded"] * 200
        assert sorted(job.id for job in client.jobs()) == sorted(set(ids))
        assert {client.report(id).verification.status for id in ids} == {"passed"}
        until(lambda: not farm.store.queue.holders(), what="the queue to empty")
        with farm.store.db.read() as connection:
            results = sorted(connection.scalars(sa.select(tables.results.c.seq)))
            assert sorted(connection.scalars(sa.select(tables.jobs.c.result))) == results
        assert len(results) == 200
