import pytest

from tests.support.service_fixtures import sqlite_only
from tests.support.stateful import as_bytes, sketch

GRAPH = as_bytes(sketch("in Data; v Variable; x Relu in; set Assign v x ^in"))


def names(response):
    assert response.status_code == 200, response.text
    return [item["name"] for item in response.json()["items"]]


@pytest.fixture
def stored(api):
    return f"/v1/graphs/{api.post('/v1/graphs', content=GRAPH).json()['id']}"


@sqlite_only
def test_a_stored_graph_answers(api, stored):
    assert api.get(f"{stored}/summary").json()["ops"] == {"Assign": 1, "Data": 1, "Relu": 1, "Variable": 1}
    assert api.get(f"{stored}/node?name=set").json()["after"] == ["in"]
    assert names(api.get(f"{stored}/starts")) == ["in", "v"]
    assert names(api.get(f"{stored}/ancestors?node=x")) == ["in"]
    assert names(api.get(f"{stored}/descendants?node=x&node=v")) == ["set"]
    assert names(api.get(f"{stored}/nodes?op=Var*")) == ["v"]
    assert [edge["kind"] for edge in api.get(f"{stored}/edges").json()["items"]] == ["data"] * 3 + ["control"]
    assert api.get(f"{stored}/dot").text.startswith("digraph")

    page = api.get(f"{stored}/order?by=dfs&limit=3")
    assert (names(page), page.json()["total"]) == (["in", "x", "v"], 4)
    last = api.get(f"{stored}/order?by=dfs&cursor={page.json()['next_cursor']}")
    assert (names(last), last.json()["next_cursor"]) == (["set"], None)


@sqlite_only
def test_a_job_answers_for_its_input_and_its_result(api):
    job = api.run(GRAPH, {"dump": True})
    assert names(api.get(f"/v1/jobs/{job['id']}/input/nodes")) == ["in", "v", "x", "set"]
    assert names(api.get(f"/v1/jobs/{job['id']}/result/nodes")) == ["in", "x", "v"]
    assert len(api.get(f"/v1/jobs/{job['id']}/artifacts/dump/0_load.json").json()["nodes"]) == 4


@sqlite_only
def test_faults_are_problem_documents(api, stored):
    for query, status, detail in [
        ("ancestors?node=nobody", 404, "no node 'nobody'"),
        ("order?input=nobody", 422, "no input 'nobody'"),
        ("summary?format=tensorflow", 422, "line 1 is not protobuf text"),
    ]:
        response = api.get(f"{stored}/{query}")
        assert (response.status_code, detail in response.json()["detail"]) == (status, True), response.text


@sqlite_only
def test_the_schema_is_served(api):
    assert api.get("/v1/schemas/graph.json").json()["$defs"]["NodeRecord"]["required"] == ["name", "op"]
