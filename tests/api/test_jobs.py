import hashlib
import json

import numpy as np
import onnx
import onnxruntime
import pytest

from graphmill.demo import example_model
from tests.support.deployment import tiny_model
from tests.support.service_fixtures import sqlite_only


def problem(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    return response.json()["detail"]


def test_a_model_comes_back_smaller_and_computes_the_same(api):
    original = example_model().SerializeToString()
    response = api.post_job(original, wait=90)
    job = response.json()
    assert (response.status_code, job["status"], job["verdict"], job["error"]) == (200, "succeeded", "passed", None)
    assert response.headers["location"] == f"/v1/jobs/{job['id']}"
    assert sorted(job["artifacts"]) == ["model.onnx", "report.json", "rewrites.json"]
    report = api.get(f"/v1/jobs/{job['id']}/report").json()
    assert report["optimize"]["nodes_after"] == job["nodes_after"] < job["nodes_before"]

    result = api.get(f"/v1/jobs/{job['id']}/artifacts/model.onnx")
    assert result.headers["etag"] == f'"{hashlib.sha256(result.content).hexdigest()}"'
    x = np.random.default_rng(0).normal(size=(2, 3, 32, 32)).astype(np.float32)
    before, after = (onnxruntime.InferenceSession(model).run(None, {"x": x})[0] for model in (original, result.content))
    np.testing.assert_allclose(after, before, atol=1e-5)
    assert "'other'" in problem(api.get(f"/v1/jobs/{job['id']}/artifacts/other"), 404)


def test_without_wait_the_answer_is_202_and_the_job_can_be_awaited(api):
    response = api.post_job()
    assert (response.status_code, response.json()["status"]) == (202, "queued")
    assert api.job(response.json(), wait=90)["status"] == "succeeded"


def test_external_data_is_found_by_its_uploaded_name(api, tmp_path):
    (tmp_path / "weights").mkdir()
    onnx.save(example_model(), tmp_path / "m.onnx", save_as_external_data=True, location="weights/é.bin")
    model, data = (tmp_path / "m.onnx").read_bytes(), (tmp_path / "weights/é.bin").read_bytes()
    assert api.run(model, files=[("data", ("weights/é.bin", data))])["verdict"] == "passed"
    assert "é.bin" in api.run(model)["error"]["message"]


def _graph(nodes):
    header = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y)'
    return onnx.parser.parse_model(f"{header} {{ {nodes} }}").SerializeToString()


@sqlite_only
@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (b"", "empty"),
        (example_model().SerializeToString()[:5000], "truncated"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "not"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n", "Git LFS"),
        (_graph("a = Add(x, b) b = Relu(a) y = Relu(b)"), "cycle"),
        (_graph("y = Add(x, nowhere)"), "nowhere"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_graph_fails_its_job_with_the_cause(api, model, cause):
    job = api.run(model)
    assert (job["status"], job["error"]["code"], job["attempts"]) == ("failed", "invalid_graph", 1)
    assert cause in job["error"]["message"]
    assert cause in problem(api.get(f"/v1/jobs/{job['id']}/report"), 409)
    assert api.run()["status"] == "succeeded"


def test_the_cache_answers_at_once_for_the_same_inputs_and_an_equivalent_spec(api):
    model = tiny_model()
    first = api.run(model)
    again = api.start(model, {"verify": True, "optimize": {"skip": []}}, label="again")
    assert (first["cached"], again["cached"], again["status"], again["attempts"]) == (False, True, "succeeded", 0)
    assert (again["labels"], again["artifacts"]) == (["again"], first["artifacts"])
    assert not api.run(model, {"verify": False})["cached"]
    assert not api.run(model, mischief={"sleep": 0.001})["cached"]
    assert not api.run(model, cache=False)["cached"]
    assert [api.run(model, {"benchmark": True})["cached"] for _ in range(2)] == [False, False]
    measured = {"partition": {"by": "stages", "count": 1, "measure": True}}
    assert [api.run(model, measured)["cached"] for _ in range(2)] == [False, False]


def test_identical_jobs_in_flight_do_the_work_once(api, tmp_path):
    model = tiny_model()
    first, hold, _ = api.start_held(tmp_path, model=model)
    twin = api.start(model, mischief={"hold": hold})
    assert api.job(twin, wait=0.3)["status"] != "succeeded"
    hold.unlink()
    assert [api.job(job, wait=90)["cached"] for job in (first, twin)] == [False, True]


def test_a_retry_with_the_same_idempotency_key_is_the_same_job(api):
    model, key = tiny_model(), {"Idempotency-Key": "build-7"}
    first = api.run(model, headers=key)
    assert api.start(model, headers=key)["id"] == first["id"]
    assert first["id"] in problem(api.post_job(model, {"verify": False}, headers=key), 422)
    assert len(api.get("/v1/jobs").json()["items"]) == 1


def test_a_job_is_run_again_with_its_files_and_another_spec(api):
    first = api.run(mischief={"sleep": 0.001}, name="mine")
    again = api.post("/v1/jobs?wait=90", json={"from_job": first["id"], "spec": {"verify": False}}).json()
    assert (again["name"], again["graph_id"], again["has_profile"]) == ("mine", first["graph_id"], True)
    assert (again["spec"], again["verdict"]) == ({"verify": False}, "skipped")
    assert api.post("/v1/jobs", json={"from_job": again["id"]}).json()["cached"]


def test_jobs_are_listed_newest_first_by_page_status_and_label(api):
    model, odd = tiny_model(), "a\0'%_\u2028"
    ids = [api.run(model, label=["all", odd] if number % 2 else ["all"])["id"] for number in range(5)]
    failed = api.run(b"", label=odd)["id"]

    def listed(**query):
        page = api.get("/v1/jobs", params={"limit": 2, **query}).json()
        rest = listed(**{**query, "cursor": page["next_cursor"]}) if page["next_cursor"] else []
        return [job["id"] for job in page["items"]] + rest

    assert listed() == [failed, *reversed(ids)]
    assert listed(status="failed") == [failed]
    assert listed(label=odd) == [failed, ids[3], ids[1]]
    assert listed(label=odd, status="succeeded") == listed(label=["all", odd]) == [ids[3], ids[1]]
    assert listed(label="a") == []


def test_events_follow_the_stages_and_end_with_the_job(api, tmp_path):
    job, hold, _ = api.start_held(tmp_path)
    seen = []
    with api.stream("GET", f"/v1/jobs/{job['id']}/events") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        for line in response.iter_lines():
            if line.startswith("data:"):
                seen.append((json.loads(line[5:])["status"], json.loads(line[5:])["stage"]))
                if seen[-1] == ("running", "mischief"):
                    hold.unlink()
    assert ("running", "mischief") in seen
    assert seen[-1] == ("succeeded", None)


def test_deleting_a_job_leaves_the_result_that_another_shares(api):
    model = tiny_model()
    first, second = api.run(model), api.run(model)
    assert api.delete(f"/v1/jobs/{first['id']}").status_code == 204
    assert first["id"] in problem(api.get(f"/v1/jobs/{first['id']}"), 404)
    assert api.get(f"/v1/jobs/{second['id']}/report").is_success
    api.delete(f"/v1/jobs/{second['id']}")
    assert not api.run(model)["cached"]


def test_a_graph_is_stored_once_and_kept_while_a_job_uses_it(api):
    model = tiny_model()
    id = hashlib.sha256(model).hexdigest()
    problem(api.get(f"/v1/graphs/{id}"), 404)
    raw = api.post("/v1/graphs?name=raw.onnx", content=model).json()
    assert (raw["id"], raw["bytes"]) == (id, len(model))
    assert api.post("/v1/graphs", files={"model": model}).json() == api.get(f"/v1/graphs/{id}").json() == raw
    job = api.post("/v1/jobs?wait=90", json={"graph_id": id, "spec": {}}).json()
    assert (job["status"], job["name"]) == ("succeeded", "raw.onnx")
    assert job["id"] in problem(api.delete(f"/v1/graphs/{id}"), 409)
    api.delete(f"/v1/jobs/{job['id']}")
    assert api.delete(f"/v1/graphs/{id}").status_code == 204
    assert id in problem(api.post("/v1/jobs", json={"graph_id": id}), 404)


MODEL = ("model", ("m.onnx", b"x"))


@sqlite_only
@pytest.mark.parametrize(
    ("request_parts", "status", "cause"),
    [
        ({"files": [MODEL], "data": {"spec": '{"optimise": {}}'}}, 422, "spec.optimise: unknown key"),
        ({"files": [MODEL], "data": {"spec": "{\n'a'"}}, 422, "line 2"),
        ({"files": [MODEL], "data": {"spec": "[" * 10_000}}, 422, "spec: not valid JSON"),
        ({"files": [MODEL], "data": {"spec": "[]"}}, 422, "spec"),
        ({"files": [MODEL, ("spec", ("spec.json", b""))]}, 422, "spec: the file 'spec.json' is empty"),
        ({"files": [MODEL], "data": {"priority": "high"}}, 422, "priority"),
        ({"files": [MODEL], "data": {"graph_id": "x"}}, 422, "exactly one"),
        ({"files": [MODEL], "data": {"spec": " " * 5_000_000}}, 413, "limit"),
        ({"files": [MODEL, MODEL]}, 422, "model: given more than once"),
        ({"files": [MODEL, ("data", ("w", b"1")), ("data", ("w", b"2"))]}, 422, "two different files"),
        ({"files": {"upload": b"x"}}, 422, "unknown form field 'upload'"),
        ({"json": {}}, 422, "exactly one"),
        ({"json": {"graph": "x"}}, 422, "graph: unknown key"),
        ({"content": b"x"}, 415, "multipart/form-data"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, 422, "boundary"),
        ({"content": b"--b\r\n", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, 422, "ends before"),
    ],
)
def test_a_faulty_request_is_refused_with_the_cause(api, request_parts, status, cause):
    assert cause in problem(api.post("/v1/jobs", **request_parts), status)
    assert api.get("/v1/jobs").json()["items"] == []


@sqlite_only
def test_a_whole_number_may_have_a_point(api):
    model = tiny_model()
    api.run(model, {"input_shapes": {"x": [2, 4]}})
    assert api.run(model, {"input_shapes": {"x": [2.0, 4.0]}})["cached"]


@sqlite_only
def test_the_spec_may_be_a_file_saved_on_windows(api):
    job = api.run(files=[("spec", ("spec.json", b'\xef\xbb\xbf{\r\n"verify": false\r\n}\r\n'))])
    assert job["verdict"] == "skipped"
