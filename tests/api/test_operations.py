import re

from prometheus_client.parser import text_string_to_metric_families

from tests.support.backends import free_ports
from tests.support.deployment import Api, Deployment
from tests.support.service_fixtures import sqlite_only


def test_probes_and_workers(api, tmp_path):
    assert api.get("/healthz").json() == api.get("/readyz").json() == {"status": "ok"}
    assert api.head("/healthz").status_code == api.head("/readyz").status_code == 200
    job, hold, _ = api.start_held(tmp_path)
    farm = api.get("/v1/workers").json()
    hold.unlink()
    assert [(worker["slots"], worker["running"]) for worker in farm["items"]] == [(2, 1)]
    assert farm["items"][0]["host"] == ""
    assert (farm["queued"], farm["running"]) == (0, 1)
    api.job(job, wait=90)


def test_only_the_log_and_the_operator_learn_where_storage_is(tmp_path):
    (port,) = free_ports(1)
    s3 = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_ACCESS_KEY_ID": "a", "AWS_SECRET_ACCESS_KEY": "b"}
    with Deployment(tmp_path, blob_url="s3://our-bucket", s3_retry_s=0, operator_project="ops", **s3) as deployment:
        server = deployment.serve(workers=0)
        user, operator = (Api(server.url, deployment.token(project)) for project in ("vision", "ops"))
        probes = [client.get("/readyz") for client in (Api(server.url), Api(server.url, "gm_forged"), user)]
        for answer in (*probes, user.post_job()):
            assert (answer.status_code, answer.json()["detail"]) == (503, "storage is unavailable")
        for text in (operator.get("/readyz").text, operator.post_job().text, server.log.read_text()):
            assert f"127.0.0.1:{port}/our-bucket" in text


@sqlite_only
def test_a_405_names_every_method_of_the_path(api):
    for path, allowed in {"/v1/jobs": "GET, POST", "/v1/session": "DELETE, GET, POST", "/readyz": "GET, HEAD"}.items():
        assert (api.put(path).status_code, api.put(path).headers["allow"]) == (405, allowed)


def test_metrics_count_jobs_and_requests(api):
    def metrics():
        families = text_string_to_metric_families(api.get("/metrics").text)
        return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}

    before = metrics()
    api.run(b"")
    after = metrics()
    for key in (("graphmill_jobs", "failed"), ("graphmill_http_request_seconds_count", "/v1/jobs", "200", "POST")):
        assert after[key] == before.get(key, 0) + 1
    assert after["graphmill_worker_slots",] == 2


@sqlite_only
def test_logs_are_json_and_carry_the_job_id(farm, api):
    job = api.run()
    for message in ("job accepted", "job started", "job succeeded"):
        assert farm.server.logged(message=message, job_id=job["id"])["level"] == "info"
    api.get(f"/v1/jobs/{job['id']}/result/summary")
    farm.server.logged(route="/v1/jobs/{job_id}/result/summary", job_id=job["id"], status=200)
    assert all(line.startswith("{") for line in farm.server.log.read_text().splitlines())


@sqlite_only
def test_every_rule_is_listed_with_a_description(api):
    rules = {rule["name"]: rule["description"] for rule in api.get("/v1/passes").json()["items"]}
    job = api.run(api.get("/v1/example").content)
    assert api.get(f"/v1/jobs/{job['id']}/report").json()["optimize"]["rules"].keys() <= rules.keys()
    assert all(rules.values())


@sqlite_only
def test_a_listed_target_can_be_named_in_a_job(api):
    targets = {target["name"]: target for target in api.get("/v1/targets").json()["items"]}
    assert (targets["coreml"]["tested"], "Conv" in targets["coreml"]["conditions"]["ops"]) == (False, True)
    job = api.run(api.get("/v1/example").content, spec={"target": {"extends": "qnn", "exclude_ops": ["Conv"]}})
    report = api.get(f"/v1/jobs/{job['id']}/report").json()["target"]
    assert (report["name"], report["fits"]) == ("qnn", False)
    assert "qnn does not run Conv" in [row["reason"].partition(";")[0] for row in report["unsupported"]]


@sqlite_only
def test_every_route_has_a_command_to_copy(api):
    paths = api.get("/openapi.json").json()["paths"]
    commands = {
        (method, path): re.search(r"```\n(curl .*)\n```$", operation["description"])[1]
        for path, operations in paths.items()
        for method, operation in operations.items()
    }
    curl, jobs = 'curl -H "Authorization: Bearer $TOKEN"', api.base_url.join("/v1/jobs")
    assert commands["post", "/v1/jobs"] == f"{curl} -F model=@example.onnx '{jobs}?wait=60'"
    assert re.sub(r"\w{32}", "ID", commands["post", "/v1/jobs/{job_id}/cancel"]) == f"{curl} -X POST {jobs}/ID/cancel"
    assert commands["get", "/healthz"] == f"curl {jobs.join('/healthz')}"
    assert commands["get", "/v1/graphs/{graph_id}/ancestors"].endswith("/ancestors?node=relu'")


@sqlite_only
def test_the_docs_page_loads_only_from_the_service(api):
    links = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert len(links) == 3
    for link in links:
        assert link.startswith(str(api.base_url))
        assert api.get(link).is_success
