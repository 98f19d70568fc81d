"""What one project or browser must not see of another, or take from it."""

import resource
import socket
from collections import Counter
from contextlib import ExitStack

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families

from graphmill import Client
from graphmill.api import queries
from graphmill.engine.inspect.index.queries import open_graph
from tests.support.backends import until
from tests.support.deployment import Api, Deployment, tiny_model
from tests.support.service_fixtures import sqlite_only


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    """A service without workers, under the usual limit of 1,024 open files."""
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Deployment(tmp_path_factory.mktemp("idle"), operator_project="ops") as deployment:
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, usual[1]))
        try:
            deployment.server = deployment.serve(workers=0)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual[0], 2048), usual[1]))
            yield deployment
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, usual)


def send(api, path, stack):
    """Sends a GET on a connection of its own, and returns that without waiting for the answer."""
    connection = stack.enter_context(socket.create_connection((api.base_url.host, api.base_url.port), 60))
    connection.sendall(f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {api.token}\r\n\r\n".encode())
    return connection


def status_of(connection):
    return int(connection.recv(4096).split()[1])


def test_metrics_count_only_the_callers_jobs_except_for_the_operator(idle):
    def queue(api):
        families = text_string_to_metric_families(api.get("/metrics").text)
        values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
        return values["graphmill_jobs", "queued"], values["graphmill_oldest_queued_job_seconds",] > 0

    busy, quiet, operator = (Api(idle.server.url, idle.token(name)) for name in ("busy", "quiet", "ops"))
    before, _ = queue(operator)
    busy.start()
    assert [queue(api) for api in (busy, quiet, operator)] == [(1, True), (0, False), (before + 1, True)]


def test_metrics_time_only_the_callers_requests_except_for_the_operator(idle):
    def routes(api):
        families = text_string_to_metric_families(api.get("/metrics").text)
        return {sample.labels["route"] for family in families for sample in family.samples if "route" in sample.labels}

    busy, quiet, operator = (Api(idle.server.url, idle.token(name)) for name in (None, None, "ops"))
    busy.get("/v1/workers")
    assert (routes(busy), routes(quiet)) == ({"/v1/workers"}, set())
    assert "/v1/workers" in routes(operator)


@pytest.mark.parametrize("farm", ["postgresql+s3"], indirect=True)
def test_a_frozen_blob_store_delays_no_request_that_needs_no_blob(api, seaweed):
    job = api.run(spec={"verify": False})
    with ExitStack() as stack:
        with seaweed.frozen():
            downloads = [send(api, f"/v1/jobs/{job['id']}/report", stack) for _ in range(45)]
            for _ in range(10):  # the downloads reach the store meanwhile
                assert api.post("/v1/jobs", json={"from_job": job["id"]}, timeout=20).json()["cached"]
        assert set(map(status_of, downloads)) == {200}


@pytest.mark.slow
def test_event_streams_past_the_limit_get_503_and_the_service_keeps_answering(idle):
    api, other = (Api(idle.server.url, idle.token()) for _ in range(2))
    job, others_job = api.start(), other.start()
    with ExitStack() as streams:
        statuses = Counter()
        for _ in range(11):
            batch = [send(api, f"/v1/jobs/{job['id']}/events", streams) for _ in range(100)]
            statuses.update(map(status_of, batch))
        assert statuses == {200: 576, 503: 524}
        assert api.get(f"/v1/jobs/{job['id']}?wait=60").status_code == 503
        assert api.post_job(wait=60).status_code == 202
        assert api.get("/readyz").is_success
        with other.stream("GET", f"/v1/jobs/{others_job['id']}/events") as events:
            assert events.status_code == 200
        # Without a stream, the client asks for the job again and again.
        with Client(idle.server.url, api.token, retry_s=0) as client:
            assert client.wait(job["id"], lambda seen: seen.ended or client.cancel(seen.id)).status == "cancelled"
    job = api.start()
    until(lambda: api.get(f"/v1/jobs/{job['id']}?wait=0.01").is_success, what="the streams' places to come free")


@sqlite_only
def test_no_browser_may_store_a_projects_data(api):
    job = f"/v1/jobs/{api.run()['id']}"
    for path in ("", "/report", "/artifacts/model.onnx", "/events", "/input/layout", "/input/dot", "/streams"):
        assert "no-store" in api.get(job + path).headers["cache-control"], path


@pytest.mark.parametrize("route", ["nodes", "order", "edges", "descendants", "tensors"])
def test_paging_through_an_answer_builds_each_item_once(route, tmp_path, monkeypatch):
    (tmp_path / "tiny.onnx").write_bytes(tiny_model())
    view, built = open_graph(tmp_path / "tiny.onnx"), []
    for name in ("_brief", "_edges_into", "_node_at"):
        build = getattr(view, name)
        monkeypatch.setattr(view, name, lambda node, build=build: built.append(node) or build(node))
    app = FastAPI()
    app.include_router(queries.router)
    app.dependency_overrides[queries._index] = lambda: view
    with TestClient(app) as client:
        pages = [client.get(f"/{route}?node=add&limit=1&cursor={start}").json() for start in (0, 1)]
    assert pages[0]["items"] != pages[1]["items"] != []
    assert len(built) == len(set(built)) > 0
