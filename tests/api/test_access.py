import uuid
from unittest import mock

import pytest
from typer.testing import CliRunner

from graphmill import cli
from graphmill.api import server
from graphmill.settings import ServiceSettings, SettingsError
from tests.support.deployment import Api, Deployment, tiny_model
from tests.support.service_fixtures import sqlite_only


def test_every_route_with_data_needs_a_token(farm, api):
    stranger, forger = Api(farm.server.url), Api(farm.server.url, "gm_forged")
    routes = api.get("/openapi.json").json()["paths"]
    open_routes = {
        (method, path)
        for path, methods in routes.items()
        for method in methods
        for client in (stranger, forger)
        if client.request(method, path).status_code != 401
    }
    without_data = {("get", "/healthz"), ("get", "/readyz"), ("get", "/v1/schemas/graph.json")}
    assert open_routes == {*without_data, ("delete", "/v1/session")}


def test_a_project_sees_nothing_of_another(farm, api):
    model, key, other = tiny_model(), {"Idempotency-Key": "same"}, Api(farm.server.url, farm.token())
    job = api.run(model, headers=key)
    ids = {"job_id": job["id"], "other_id": job["id"], "graph_id": job["graph_id"]}
    for path, methods in api.get("/openapi.json").json()["paths"].items():
        for method in methods if "_id}" in path else ():
            url = path.format(**ids, name="report.json", node="add", view="result")
            assert other.request(method, url).status_code == 404, (method, path)
    assert other.post("/v1/jobs", json={"graph_id": job["graph_id"]}).status_code == 404
    assert other.post("/v1/jobs", json={"from_job": job["id"]}).status_code == 404
    assert other.get("/v1/jobs").json()["items"] == []
    own = other.run(model, headers=key)
    assert (own["cached"], own["id"] == job["id"]) == (False, False)


def test_a_read_only_token_reads_and_changes_nothing(farm):
    project = uuid.uuid4().hex
    writer, reader = (Api(farm.server.url, farm.token(project, can_submit)) for can_submit in (True, False))
    job = writer.run()
    assert reader.get(f"/v1/jobs/{job['id']}/report").is_success
    refused = [
        reader.post_job(),
        reader.post("/v1/graphs", content=b"x"),
        reader.post(f"/v1/jobs/{job['id']}/cancel"),
        reader.delete(f"/v1/jobs/{job['id']}"),
        reader.delete(f"/v1/graphs/{job['graph_id']}"),
    ]
    assert {response.status_code for response in refused} == {403}


@sqlite_only
def test_the_cookie_serves_only_the_services_own_pages(api):
    cookie = api.post("/v1/session").headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=strict" in cookie
    del api.headers["Authorization"]
    assert api.get("/v1/jobs").status_code == 200
    assert api.get("/v1/jobs", headers={"Origin": "http://localhost:1"}).status_code == 401
    api.delete("/v1/session")
    assert api.get("/v1/jobs").status_code == 401


@sqlite_only
def test_a_token_is_in_no_log_and_no_stored_file(farm, api):
    api.run()
    api.get(f"/v1/jobs/{api.token}", params={"token": api.token})
    api.get(f"/{api.token}")
    assert api.token not in api.get("/metrics").text
    for path in (farm.server.log, *farm.folder.glob("data/graphmill.db*")):
        assert api.token.encode() not in path.read_bytes()


@pytest.fixture(scope="module")
def tokenless(tmp_path_factory):
    with Deployment(tmp_path_factory.mktemp("tokenless"), allowed_hosts="Mill.example, other") as deployment:
        yield Api(deployment.serve(workers=0).url)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "mill.example"}, 200),
        ({"Host": "evil.example"}, 403),
        ({"Host": "localhost.evil.example", "Origin": "http://localhost.evil.example"}, 403),
        ({"Origin": "http://evil.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_without_tokens_foreign_hosts_and_origins_are_refused(tokenless, headers, status):
    assert tokenless.get("/v1/jobs", headers=headers).status_code == status


def test_tokens_are_made_and_revoked_by_the_command(tmp_path):
    def token_command(*arguments):
        with mock.patch("graphmill.logs.log_as_json"):  # in this process, which is quicker than starting one
            run = CliRunner().invoke(cli.app, ["token", *arguments], env=deployment.env, catch_exceptions=False)
        assert run.exit_code == 0
        return run

    with Deployment(tmp_path) as deployment:
        url = deployment.serve(workers=0).url
        assert Api(url).get("/v1/session").json()["tokens_required"] is False
        made = token_command("create", "--project", "vision", "--name", "[ci]")
        assert "data/graphmill.db" in made.stderr
        program, browser = Api(url, made.stdout.strip()), Api(url)
        assert program.get("/v1/session", headers={"Host": "farm"}).json()["project"] == "vision"
        browser.post("/v1/session", headers=program.headers)
        assert browser.get("/v1/jobs").is_success

        id, project, rights, _, name = token_command("list").stdout.splitlines()[1].split()
        assert (project, rights, name) == ("vision", "submit", "[ci]")
        token_command("revoke", id)
        assert [client.get("/v1/jobs").status_code for client in (program, browser, Api(url))] == [401] * 3


def test_without_tokens_the_service_listens_only_on_loopback(tmp_path):
    with pytest.raises(SettingsError, match="graphmill token create"), mock.patch.object(server, "_listen", None):
        server.serve(ServiceSettings(data_dir=tmp_path, host="0.0.0.0"))
