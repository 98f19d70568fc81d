"""The routes with which the dashboard searches a stored graph and runs a job again. Each stays within one project."""

import io

import numpy as np
import onnx
import pytest

from graphmill.demo import example_model
from tests.support.deployment import Api, tiny_model
from tests.support.service_fixtures import sqlite_only

pytestmark = sqlite_only


@pytest.fixture
def stranger(farm):
    with Api(farm.server.url, farm.token()) as stranger:
        yield stranger


def store(api, model):
    return api.post("/v1/graphs", content=model).raise_for_status().json()["id"]


def test_tensors_are_found_by_a_part_of_their_name(api, stranger):
    path = f"/v1/graphs/{store(api, tiny_model())}/tensors"

    def found(**query):
        return api.get(path, params=query).raise_for_status().json()

    assert found(containing="B")["items"] == [{"name": "b", "kind": "computed", "node": "same"}]
    assert found(containing="c")["items"] == [{"name": "c", "kind": "constant", "node": "add"}]
    assert found(containing="*")["items"] == []
    first = found(limit=3)
    rest = found(cursor=first["next_cursor"])
    assert sorted(tensor["name"] for tensor in first["items"] + rest["items"]) == list("abcxy")
    assert stranger.get(path).status_code == 404


def test_data_added_to_a_graph_makes_the_graph_of_one_whole_upload(api, stranger, tmp_path):
    onnx.save(example_model(), tmp_path / "net.onnx", save_as_external_data=True, location="weights.bin")
    model, data = (
        (tmp_path / "net.onnx").read_bytes(),
        {"data": ("weights.bin", (tmp_path / "weights.bin").read_bytes())},
    )
    bare = store(api, model)
    added = api.post(f"/v1/graphs/{bare}/data", files=data)
    assert (added.status_code, added.json()["data"]) == (201, ["weights.bin"])
    assert added.json()["id"] == api.post("/v1/graphs", files={"model": model, **data}).json()["id"]
    assert api.get(f"/v1/graphs/{bare}").json()["data"] == []
    assert api.post(f"/v1/graphs/{bare}/data", files={"model": model}).status_code == 422
    assert stranger.post(f"/v1/graphs/{bare}/data", files=data).status_code == 404


def test_a_job_takes_the_profile_and_the_samples_of_an_earlier_one(api, stranger):
    np.savez(samples := io.BytesIO(), x=np.ones((9, 4), "float32"))
    files = [("profile", ("costs.csv", b"name,duration_us\nrelu,40\n")), ("samples", ("x.npz", samples.getvalue()))]
    earlier = api.run(spec={"optimize": False, "verify": False}, files=files)["id"]

    job = api.run(spec={"streams": {}}, profile_from=earlier, samples_from=earlier)
    report = api.get(f"/v1/jobs/{job['id']}/report").json()
    assert report["streams"]["costs"]["profile"]["matched_nodes"] == 1
    assert report["verification"]["runs"][0] == {"x": [9, 4]}
    only_samples = api.start(spec={"verify": False}, samples_from=earlier)
    assert (only_samples["has_profile"], only_samples["has_samples"]) == (False, True)
    for field in ("profile_from", "samples_from"):
        assert stranger.post_job(**{field: earlier}).status_code == 404
