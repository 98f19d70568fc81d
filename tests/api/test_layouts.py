import httpx
import sqlalchemy as sa

from graphmill.engine.inspect.drawing.documents import Layout
from graphmill.store import tables
from tests.support.service_fixtures import sqlite_only

pytestmark = sqlite_only


def drawn(response):
    assert response.status_code == 200, response.text
    return [item.name for item in Layout.model_validate(response.json()).views[0].items]


def test_a_layout_is_made_only_when_asked_for_and_only_once(api, farm):
    def layouts():
        with farm.store.db.read() as connection:
            return connection.scalar(sa.select(sa.func.count()).where(tables.jobs.c.function.contains("layout")))

    before = layouts()
    job = api.run()
    assert layouts() == before
    for _ in range(2):
        assert drawn(api.get(f"/v1/jobs/{job['id']}/result/layout")) == ["x", "add", "relu", "y"]
    for path in (f"/v1/jobs/{job['id']}/input", f"/v1/graphs/{job['graph_id']}"):
        assert drawn(api.get(f"{path}/layout")) == ["x", "add", "same", "relu", "y"]
    assert layouts() == before + 2


def test_clusters_need_a_partition(api):
    plain, cut = api.run(), api.run(spec={"partition": {"by": "stages", "count": 2}})
    refusal = api.get(f"/v1/jobs/{plain['id']}/result/layout?group=cluster")
    assert refusal.status_code == 422 and "partitioned" in refusal.json()["detail"]
    assert drawn(api.get(f"/v1/jobs/{cut['id']}/result/layout?group=cluster")) == ["x", "cluster 0", "cluster 1", "y"]


def test_the_dashboard_s_files_need_no_token_and_no_other_file_is_served(farm):
    with httpx.Client(base_url=farm.server.url, trust_env=False) as client:
        for path, kind in (("/", "html"), ("/dashboard/js/main.js", "javascript")):
            response = client.get(path)
            assert kind in response.headers["content-type"]
            assert "default-src 'none'" in response.headers["content-security-policy"]
            assert client.get(path, headers={"If-None-Match": response.headers["etag"]}).status_code == 304
        for path in ("%2e%2e/settings.py", "js", "%00", "x" * 500):
            assert client.get(f"/dashboard/{path}").status_code == 404
