import json
from datetime import timedelta

import onnx
import pytest

from graphmill import Client
from graphmill.store import gc
from tests.support.deployment import environment, graphmill
from tests.support.gates import layers
from tests.support.service_fixtures import sqlite_only

SMALL, LARGE = layers(1).SerializeToString(), layers(2).SerializeToString()
BY_SIZE = {"verify": False, "gate": {"max_size_ratio": 1.1}}


def test_a_baseline_is_a_file_a_stored_graph_or_a_jobs_result(api):
    release = api.run(SMALL, {"verify": False})
    for given in (
        {"files": [("baseline", ("old.onnx", SMALL))]},
        {"baseline_graph": release["graph_id"]},
        {"baseline_job": release["id"]},
    ):
        job = api.run(LARGE, BY_SIZE, **given)
        assert (job["status"], job["gate_passed"]) == ("succeeded", False)
    assert job["baseline_job"] == release["id"]
    (check,) = api.get(f"/v1/jobs/{job['id']}/report").json()["gate"]["checks"]
    assert (check["baseline"], check["result"]) == (release["result_bytes"], job["result_bytes"])
    assert api.run(LARGE, BY_SIZE)["gate_passed"]  # not the cached result of another baseline
    assert api.delete(f"/v1/graphs/{job['baseline_graph']}").status_code == 409


def test_the_baseline_outlasts_its_job_and_passes_to_a_job_made_from_this_one(farm, api):
    release = api.run(layers(1, width=8).SerializeToString(), {"verify": False, "external_data": True})
    job = api.run(layers(3, width=8).SerializeToString(), BY_SIZE, baseline_job=release["id"])
    api.delete(f"/v1/jobs/{release['id']}")
    gc.collect(farm.store, timedelta(days=1), timedelta(0))
    again = api.post("/v1/jobs?wait=90", json={"from_job": job["id"], "cache": False}).json()
    assert (again["gate_passed"], again["baseline_graph"]) == (False, job["baseline_graph"])
    assert api.post("/v1/jobs?wait=90", json={"from_job": job["id"], "spec": {}}).json()["baseline_graph"] is None


def test_a_label_finds_the_last_good_job_of_the_same_name_and_a_retry_keeps_it(api):
    def run(model, name="vit", **fields):
        return api.run(model, BY_SIZE, name=name, **fields)

    missing = api.post_job(SMALL, baseline_label="release")
    assert missing.status_code == 404 and "'tiny.onnx'" in missing.json()["detail"]
    run(LARGE, label="release")
    good = run(SMALL, label="release")
    run(SMALL), run(SMALL, "bert", label="release")
    assert run(LARGE, label="release", baseline_label="release")["gate_passed"] is False
    retry = {"label": "release", "baseline_label": "release", "headers": {"Idempotency-Key": "k"}}
    first, second = run(SMALL, **retry), run(SMALL, **retry)
    assert (first["baseline_job"], second["id"]) == (good["id"], first["id"])


def test_jobs_are_found_by_name(api):
    for name in ("ViT-small", "vit", "100%_sure"):
        api.start(SMALL, name=name, label="x", runs_on="absent")

    def names(**query):
        return [job["name"] for job in api.get("/v1/jobs", params=query).json()["items"]]

    assert names(name="VIT") == names(name="vit", label="x", status="queued") == ["vit", "ViT-small"]
    assert (names(exact_name="vit"), names(name="%"), names(name="v_t"), names(name="\0")) == (
        ["vit"],
        ["100%_sure"],
        [],
        [],
    )
    for job in api.get("/v1/jobs").json()["items"]:
        api.delete(f"/v1/jobs/{job['id']}")


@sqlite_only
@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"runs_on": "two words"}, 422),
        ({"baseline_job": "a", "baseline_label": "b"}, 422),
        ({"baseline_job": "none"}, 404),
        ({"baseline_graph": "none"}, 404),
        ({"files": [("baseline_data", ("weights", b"1"))]}, 422),
    ],
)
def test_bad_requests_are_refused(api, fields, status):
    assert api.post_job(**fields).status_code == status


@sqlite_only
def test_two_models_are_compared_over_http(api):
    job = api.run(LARGE, {"optimize": False, "gate": {"compare": True}}, files=[("baseline", ("a.onnx", SMALL))])
    comparison = api.get(f"/v1/jobs/{job['id']}/report").json()["gate"]["comparison"]
    assert (job["gate_passed"], comparison["status"], comparison["outputs"][0]["agrees"]) == (False, "failed", False)


@sqlite_only
def test_a_folder_is_checked_against_an_earlier_jobs_folder(farm, api, tmp_path):
    with Client(farm.server.url, api.token) as client:
        jobs = []
        for depth in (1, 2):
            onnx.save(layers(depth), tmp_path / "a.onnx")
            jobs.append(client.wait(client.submit(tmp_path, BY_SIZE, baseline_job=jobs[0].id if jobs else None).id))
    assert [job.gate_passed for job in jobs] == [True, False]


@sqlite_only
def test_submit_exits_with_5_and_says_what_a_job_waits_for(farm, api, tmp_path):
    (tmp_path / "new.onnx").write_bytes(LARGE)
    onnx.save(layers(1), tmp_path / "old.onnx", save_as_external_data=True)

    def submit(flags):
        env = environment(url=farm.server.url, token=api.token)
        return graphmill("submit", "new.onnx", "--json", *flags.split(), env=env, cwd=tmp_path)

    failed = submit("--baseline old.onnx --max-size-ratio 1.1 --junit checks.xml")
    assert (failed.returncode, json.loads(failed.stdout)["error"]["code"]) == (5, "gate_failed")
    assert 'failures="1"' in (tmp_path / "checks.xml").read_text() and (tmp_path / "out/model.onnx").exists()
    waiting = submit("--runs-on arm --no-wait")
    assert "is waiting for a worker with the tag arm" in waiting.stderr
    api.delete(f"/v1/jobs/{json.loads(waiting.stdout)['id']}")
