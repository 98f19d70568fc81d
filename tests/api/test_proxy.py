"""The service behind the nginx site of the docs: TLS, and the prefix /graphmill."""

import json
import os
import re
import ssl
from contextlib import closing

import httpx
import pytest
from playwright.sync_api import expect

from graphmill import Client, GraphmillError
from tests.support.browser import Visit, chromium, find_chromium
from tests.support.deployment import Api, Deployment, environment, graphmill, tiny_model
from tests.support.proxies import Nginx, find_program
from tests.support.service_fixtures import require, sqlite_only

pytestmark = pytest.mark.xdist_group("nginx")
FORWARDED = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "ci.example.com", "X-Forwarded-Prefix": "/mill"}


def behind_nginx(folder, workers, **settings):
    require(find_program("nginx"), "nginx")
    with Deployment(folder, trusted_proxies="10.0.0.0/8, 127.0.0.1", **settings) as deployment:
        deployment.url = deployment.serve(workers).url
        with closing(Nginx(folder, deployment.url)) as deployment.nginx:
            yield deployment


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    yield from behind_nginx(tmp_path_factory.mktemp("nginx"), workers=1)


@pytest.fixture
def tokenless_site(tmp_path):
    yield from behind_nginx(tmp_path, workers=0, allowed_hosts="ci.example.com")


def through(site, token=None):
    return Api(site.nginx.url, token, verify=ssl.create_default_context(cafile=site.nginx.certificate))


@pytest.fixture
def proxied(site):
    with through(site, site.token()) as api:
        yield api


def test_each_location_leads_to_what_was_made(proxied):
    # nginx takes only 1 MiB by default. A generator is sent in chunks, with no length.
    large = proxied.post("/v1/graphs", content=(os.urandom(2**20) for _ in range(24)))
    for response in (proxied.post_job(), large):
        assert response.headers["location"].startswith("/graphmill/v1/")
        assert proxied.get(response.url.join(response.headers["location"])).json()["id"] == response.json()["id"]


def test_the_cookie_is_secure_and_stays_under_the_prefix(site, proxied):
    origin = {"Origin": site.nginx.url.removesuffix("/graphmill")}
    assert {"Secure", "Path=/graphmill/"} <= set(proxied.post("/v1/session").headers["set-cookie"].split("; "))
    del proxied.headers["Authorization"]
    assert proxied.post_job(headers=origin).status_code == 202
    assert proxied.post_job(headers={"Origin": "https://evil.example"}).status_code == 401
    proxied.delete("/v1/session")
    assert proxied.get("/v1/jobs").status_code == 401


def test_an_event_arrives_while_its_job_runs(proxied, tmp_path):
    job, hold, _ = proxied.start_held(tmp_path)
    with proxied.stream("GET", f"/v1/jobs/{job['id']}/events") as response:
        events = (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))
        assert next(events)["status"] == "running"
        hold.unlink()
        assert list(events)[-1]["status"] == "succeeded"


def test_the_api_docs_load_and_call_through_the_proxy(site, proxied):
    page = proxied.get("/docs")
    links = [page.url.join(link) for link in re.findall(r"""(?:href=|src=|url: )["']([^"']+)""", page.text)]
    assert len(links) == 4
    for link in links:
        assert str(link).startswith(f"{site.nginx.url}/")
        assert proxied.get(link).status_code == 200
    document = proxied.get("/openapi.json").json()
    assert document["servers"] == [{"url": "/graphmill"}]
    assert f"curl {site.nginx.url}/healthz\n" in document["paths"]["/healthz"]["get"]["description"]


def test_the_command_submits_and_downloads(site, proxied, tmp_path):
    (tmp_path / "tiny.onnx").write_bytes(tiny_model())
    env = environment(url=site.nginx.url, token=proxied.token, SSL_CERT_FILE=site.nginx.certificate)
    run = graphmill("submit", "tiny.onnx", "--retry-s=5", env=env, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert (tmp_path / "out/model.onnx").is_file()


def test_the_client_says_at_once_that_it_does_not_trust_the_certificate(site):
    with Client(site.nginx.url) as client, pytest.raises(GraphmillError, match="set SSL_CERT_FILE"):
        client.job("any")


def test_the_dashboard_signs_in_runs_a_job_and_downloads(site):
    require(find_chromium(), "Chromium")
    token = site.token()
    with chromium() as browser:
        visit = Visit(browser, site.nginx.url, ignore_https_errors=True)
        visit.expect_refusal(401)
        page = visit.page
        page.goto(f"{site.nginx.url}/")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Try the example model").click()
        expect(page.get_by_text("Read as onnx")).to_be_visible(timeout=60_000)
        page.get_by_role("button", name="Run job").click()
        with page.expect_download() as download:
            page.get_by_role("link", name="report.json").click()
        assert json.loads(download.value.path().read_text())["verification"]["status"] == "passed"
        assert [(cookie["secure"], cookie["path"]) for cookie in visit.context.cookies()] == [(True, "/graphmill/")]
        assert visit.faults == []


def test_without_tokens_only_the_allowed_public_host_is_served(tokenless_site):
    def status(client, **headers):
        return client.post("/v1/graphs", content=b"model", headers=headers).status_code

    proxied, direct = through(tokenless_site), Api(tokenless_site.url)
    assert status(proxied, Host="ci.example.com", Origin="https://ci.example.com") == 201
    assert status(proxied, Host="ci.example.com:443", Origin="https://ci.example.com") == 201
    assert status(proxied, Host="ci.example.com", Origin="https://evil.example") == 403
    assert status(proxied, Host="evil.example") == 403
    assert status(direct, **FORWARDED, Origin="https://ci.example.com") == 201
    assert status(direct, **FORWARDED, Host="evil.example") == 403


@pytest.mark.parametrize("prefix", ["mill", "//evil.example", "/a'b", "/a;Domain=example.com"])
def test_a_prefix_that_is_no_path_is_refused(site, prefix):
    response = httpx.get(f"{site.url}/docs", headers={"X-Forwarded-Prefix": prefix}, trust_env=False)
    assert (response.status_code, "X-Forwarded-Prefix" in response.json()["detail"]) == (422, True)


@sqlite_only
def test_forwarded_headers_of_an_unnamed_peer_are_ignored(api):
    assert api.post_job(headers=FORWARDED).headers["location"].startswith("/v1/jobs/")
    assert "ci.example.com" not in api.get("/docs", headers=FORWARDED).text
    assert "Secure" not in api.post("/v1/session", headers=FORWARDED).headers["set-cookie"]
    assert "Secure" in api.post("/v1/session", headers={"Origin": "https://ci.example.com"}).headers["set-cookie"]
