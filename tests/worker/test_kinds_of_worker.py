import fcntl
import os
import time

from graphmill import Client
from tests.support.backends import until
from tests.support.deployment import Api, tiny_model
from tests.support.service_fixtures import sqlite_only

TOY = """
from graphmill.engine.runtime.backends.onnxruntime import OnnxRuntime
from graphmill.engine.runtime.protocol import Description

class Toy(OnnxRuntime):
    def describe(self):
        return Description("toy", "7", "a toy")
"""


def start_lab_worker(deployment):
    """Starts a worker with the tag `arm`, and with a runtime that no other process has."""
    (record := deployment.folder / "plug-in" / "toy-1.dist-info").mkdir(parents=True, exist_ok=True)
    (record / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[graphmill.runtimes]\ntoy = toy_runtime:Toy\n")
    (record.parent / "toy_runtime.py").write_text(TOY)
    path = os.pathsep.join([str(record.parent), deployment.env["PYTHONPATH"]])
    return deployment.start("worker", "--slots", 1, "--tag", "arm", PYTHONPATH=path)


def test_each_job_gets_its_kind_of_worker_and_waits_while_that_is_dead(deployment, tmp_path):
    deployment.env["GRAPHMILL_WORKER_TIMEOUT_S"] = "5"
    server, lab = deployment.serve(workers=1), start_lab_worker(deployment)
    api, toy = Api(server.url), {"target": {"runtime": "toy"}}
    plain_id, lab_id = (process.logged(message="worker started")["worker_id"] for process in (server, lab))
    announced = {one["id"]: (one["tags"], bool(one["cpu"])) for one in api.get("/v1/workers").json()["items"]}
    assert announced == {plain_id: ([], True), lab_id: (["arm"], True)}
    runtimes = {one.name: (one.version, one.workers, one.tags) for one in Client(server.url).runtimes()}
    assert runtimes["toy"] == ("7", 1, ["arm"]) and runtimes["onnxruntime"][1] == 2

    model = tiny_model()
    checked, again = api.run(model, toy), api.run(model, toy)
    assert (checked["worker"], checked["fits"], again["cached"]) == (lab_id, True, True)
    assert api.get(f"/v1/jobs/{checked['id']}/report").json()["target"]["checked_by"] == "toy 7"

    held, hold, _ = api.start_held(tmp_path, runs_on="arm")
    timed, unwanted = api.start(spec={**toy, "gate": {"max_time_ratio": 100}}), api.start(runs_on="arm")
    assert (api.job(held)["worker"], timed["status"], timed["stage"]) == (lab_id, "queued", None)
    lab.kill()
    until(lambda: api.job(held)["stage"] == "waiting for a worker with the tag arm")
    assert api.job(timed)["stage"] == "waiting for a worker with the runtime toy and a device to time on"
    assert api.run()["worker"] == plain_id
    by_table = api.run(spec={"target": "coreml"})
    assert api.get(f"/v1/jobs/{by_table['id']}/report").json()["target"]["checked_by"] is None
    assert api.post(f"/v1/jobs/{unwanted['id']}/cancel").json()["status"] == "cancelled"
    assert [api.job(job)["status"] for job in (held, timed)] == ["queued"] * 2

    hold.unlink()
    new_id = start_lab_worker(deployment).logged(message="worker started")["worker_id"]
    until(lambda: hold.exists() and hold.read_text(), what="the second try")
    hold.unlink()
    held, timed = api.job(held, wait=90), api.job(timed, wait=90)
    assert (held["status"], held["worker"], held["attempts"]) == ("succeeded", new_id, 2)
    assert (timed["gate_passed"], timed["runtime"], timed["device"]) == (True, "toy 7", "a toy")


@sqlite_only
def test_a_job_times_its_models_only_when_no_other_does(farm, api):
    assert api.run(spec={"benchmark": True})["time_ms"] > 0
    (lock,) = (farm.folder / "data/scratch/worker").glob(".timing-*")
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        timed = api.start(spec={"benchmark": True})
        until(lambda: api.job(timed)["stage"] == "benchmark")
        assert api.run()["status"] == "succeeded"
        time.sleep(1)
        assert api.job(timed)["status"] == "running"
    assert api.job(timed, wait=90)["time_ms"] > 0
