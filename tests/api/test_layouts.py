from concurrent.futures import ThreadPoolExecutor

import httpx
import sqlalchemy as sa

from graphmill.engine.inspect.drawing.elements import GraphLayout
from graphmill.store import jobs, tables
from tests.support.backends import until
from tests.support.deployment import tiny_model
from tests.support.service_fixtures import sqlite_only

pytestmark = sqlite_only


def drawn(response):
    assert response.status_code == 200, response.text
    return [item.name for item in GraphLayout.model_validate(response.json()).views[0].items]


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


def test_layouts_and_descriptions_take_head_and_if_none_match(api):
    job = api.run()
    for graph in (f"/v1/graphs/{job['graph_id']}", f"/v1/jobs/{job['id']}/input", f"/v1/jobs/{job['id']}/result"):
        for path in (f"{graph}/layout", f"{graph}/inspect"):
            head, whole = api.head(path), api.get(path)
            assert (head.status_code, head.headers["content-length"]) == (200, str(len(whole.content)))
            assert api.get(path, headers={"If-None-Match": head.headers["etag"]}).status_code == 304
            assert api.get(path, headers={"If-None-Match": '"other"'}).content == whole.content


def test_a_request_whose_hidden_job_is_deleted_asks_for_another(api, farm, tmp_path):
    graph = api.post("/v1/graphs", content=f"hold {(hold := tmp_path / 'hold')}".encode()).json()["id"]
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(api.get, f"/v1/graphs/{graph}/layout")
        first_child = until(lambda: hold.exists() and hold.read_text())
        with farm.store.db.read() as connection:
            hidden = connection.execute(tables.jobs.select().order_by(tables.jobs.c.seq.desc())).first()
        jobs.delete(farm.store, hidden.project, hidden.id)
        until(lambda: answer.done() or hold.read_text() not in ("", first_child))
        hold.unlink()
    assert answer.result().json()["code"] == "invalid_graph"


def test_an_unknown_format_and_clusters_of_an_input_are_refused(api):
    graph = f"/v1/graphs/{api.post('/v1/graphs', content=tiny_model()).json()['id']}"
    for query, cause in (("summary?format=png", "onnxtxt"), ("layout?group=cluster", "result")):
        refusal = api.get(f"{graph}/{query}")
        assert (refusal.status_code, cause in refusal.json()["detail"]) == (422, True)


def test_clusters_need_a_partition(api):
    plain, cut = api.run(), api.run(spec={"partition": {"by": "stages", "count": 2}})
    refusal = api.get(f"/v1/jobs/{plain['id']}/result/layout?group=cluster")
    assert refusal.status_code == 422 and "partitioned" in refusal.json()["detail"]
    assert drawn(api.get(f"/v1/jobs/{cut['id']}/result/layout?group=cluster")) == ["x", "part 0", "part 1", "y"]


def test_the_dashboard_s_files_need_no_token_and_no_other_file_is_served(farm):
    with httpx.Client(base_url=farm.server.url, trust_env=False) as client:
        for path, kind in (("/", "html"), ("/dashboard/js/main.js", "javascript")):
            response = client.get(path)
            assert kind in response.headers["content-type"]
            assert "default-src 'none'" in response.headers["content-security-policy"]
            assert client.get(path, headers={"If-None-Match": response.headers["etag"]}).status_code == 304
        for path in ("%2e%2e/settings.py", "js", "%00", "x" * 500):
            assert client.get(f"/dashboard/{path}").status_code == 404
