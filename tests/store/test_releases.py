import hashlib

import pytest

from tests.support.backends import until
from tests.support.deployment import Api
from tests.support.releases import RELEASES, RETRY, restore


def without_additions(now, then):
    """A later release may add fields."""
    if isinstance(now, dict) and isinstance(then, dict):
        return {key: without_additions(now[key], then[key]) for key in now if key in then}
    if isinstance(now, list) and isinstance(then, list) and len(now) == len(then):
        return list(map(without_additions, now, then))
    return now


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_what_a_release_stored_opens_whole_and_its_queued_job_runs(deployment, release):
    recorded = restore(release, deployment)
    api = Api(deployment.serve().url, recorded["token"])
    for path, document in recorded["documents"].items():
        assert without_additions(api.get(path).json(), document) == document, path
    for path, digest in recorded["digests"].items():
        assert hashlib.sha256(api.get(path).content).hexdigest() == digest, path
    for waiting in recorded.keys() & {"queued", "postponed"}:
        assert api.job({"id": recorded[waiting]}, wait=90)["verdict"] == "passed"
    for job in recorded.get("retried", ()):
        assert api.post("/v1/jobs", json=job["request"], headers=RETRY).json()["id"] == job["id"]

    (earlier,) = api.get("/v1/jobs", params={"label": "é"}).json()["items"]
    filled = until(lambda: (job := api.job(earlier))["result_bytes"] and job, what="the headline figures")
    files = {name: api.get(f"/v1/jobs/{earlier['id']}/artifacts/{name}") for name in earlier["artifacts"]}
    assert filled["result_bytes"] == sum(len(file.content) for name, file in files.items() if name.startswith("model."))
    again = api.post("/v1/jobs?wait=90", json={"from_job": earlier["id"], "cache": False}).json()
    assert (again["verdict"], {*again["artifacts"]}) == ("passed", {*earlier["artifacts"], "rewrites.json"})
    # Some releases kept the rewrites in the report.
    for rewrite in api.get(f"/v1/jobs/{earlier['id']}/report").json().get("rewrites", [])[:1]:
        fate = api.get(f"/v1/jobs/{earlier['id']}/input/lineage", params={"node": rewrite["removed"][0]}).json()
        assert (fate["recorded"], fate["rules"][0]) == (True, rewrite["rule"])
    # This route reads both reports with today's classes.
    assert api.get(f"/v1/jobs/{earlier['id']}/compare/{again['id']}").is_success
