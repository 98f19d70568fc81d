def test_a_retry_gets_its_job_after_the_source_job_is_deleted(api):
    source = api.run(spec={"verify": False})

    def again(key, **changes):
        return api.post("/v1/jobs", json={"from_job": source["id"], **changes}, headers={"Idempotency-Key": key})

    same, changed = again("same").json(), again("changed", spec={"optimize": False}).json()
    api.delete(f"/v1/jobs/{source['id']}").raise_for_status()
    assert again("same").json()["id"] == same["id"]
    assert again("changed", spec={"optimize": False}).json()["id"] == changed["id"]

    assert again("same", priority=1).status_code == again("changed", spec={"verify": False}).status_code == 422
    other_requests = [again("new"), again("changed"), again("same", from_job="0" * 32)]
    assert {response.status_code for response in other_requests} == {404}


def test_a_retry_gets_its_job_after_the_job_that_gave_its_profile_is_deleted(api):
    source = api.run(spec={"verify": False}, mischief={"sleep": 0.001})
    request = {"graph_id": source["graph_id"], "spec": {"verify": False}, "profile_from": source["id"]}

    def again(key):
        return api.post("/v1/jobs", json=request, headers={"Idempotency-Key": key})

    first = again("same").json()
    api.delete(f"/v1/jobs/{source['id']}").raise_for_status()
    assert (again("same").json()["id"], again("new").status_code) == (first["id"], 404)
