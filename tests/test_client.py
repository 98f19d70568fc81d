import httpx
import pytest

from graphmill import Client, GraphmillError, JobSpec
from tests.support.deployment import tiny_model
from tests.support.service_fixtures import sqlite_only


@pytest.fixture
def client(api):
    with Client(str(api.base_url), api.token, retry_s=30) as client:
        yield client


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "line\u2028break.onnx").write_bytes(tiny_model())
    return path


def meddle(client, hook):
    client._http.event_hooks["response"].append(hook)


def test_a_model_is_uploaded_once_and_its_result_downloaded(client, model, tmp_path):
    sent = []
    first = client.wait(client.submit(model, JobSpec(verify=False), progress=lambda *sizes: sent.append(sizes)).id)
    assert (first.name, sent[-1]) == (model.name, (model.stat().st_size,) * 2)
    second = client.wait(client.submit(model, labels=["b"], progress=lambda *_: pytest.fail("uploaded again")).id)
    assert [client.report(job.id).verification.status for job in (first, second)] == ["skipped", "passed"]
    assert client.report(first.id).rewrites is None
    assert client.report(first.id, rewrites=True).lineage().fate_of("same").rules == ["remove_identity"]
    assert list(client.jobs(labels=["b"])) == [second]
    assert sorted(client.download(first.id, tmp_path / "out")) == sorted((tmp_path / "out").iterdir())
    client.delete(first.id)
    with pytest.raises(GraphmillError, match="there is no job") as caught:
        client.job(first.id)
    assert caught.value.code == "not_found"


@sqlite_only
def test_a_lost_answer_is_retried_without_making_a_second_job(client, model):
    faults = [httpx.ReadError("lost"), httpx.ReadTimeout("late")]

    def lose(response):
        if response.url.path == "/v1/jobs" and faults:
            raise faults.pop()

    meddle(client, lose)
    job = client.submit(model)
    assert (faults, [listed.id for listed in client.jobs()]) == ([], [job.id])


@sqlite_only
def test_a_graph_that_goes_between_the_upload_and_the_submission_is_uploaded_again(api, client, model):
    removals = [f"/v1/graphs/{client.upload(model).id}"]
    meddle(client, lambda _: removals and api.delete(removals.pop()).raise_for_status())
    assert client.wait(client.submit(model).id).status == "succeeded"
    assert removals == []


@sqlite_only
def test_a_damaged_download_leaves_no_file(client, model, tmp_path):
    job = client.wait(client.submit(model).id)
    meddle(client, lambda response: response.headers.update({"etag": '"other"'}))
    with pytest.raises(GraphmillError, match="damaged"):
        client.download(job.id, tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []
