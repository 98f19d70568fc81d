"""A stream plan from upload to rows."""

from tests.support.partitions import engines
from tests.support.rewriting import parse

MODEL = parse("g (float[4] x) => (float[4] y) { [a] a = Relu(x) [b] b = Sin(a) [c] c = Relu(b) [d] y = Add(a, c) }")


def test_the_rows_are_the_reports_and_no_stream_spans_two_engines(api):
    job = api.run(MODEL.SerializeToString(), {"partition": engines("Relu", "Add"), "streams": {"count": 1}})
    base = f"/v1/jobs/{job['id']}"
    plan = api.get(f"{base}/report").json()["streams"]
    rows, events = plan["assignments"], plan["events"]
    assert [(row["node"], row["stream"], row["position"]) for row in rows] == [
        ("a", 0, 0),
        ("b", 1, 0),
        ("c", 0, 1),
        ("d", 0, 2),
    ]
    assert [stream["engine"] for stream in plan["streams"]] == ["npu", "cpu"]
    assert [(event["record_after"], event["wait_before"]) for event in events] == [("a", "b"), ("b", "c")]

    first = api.get(f"{base}/streams", params={"limit": 3}).json()
    rest = api.get(f"{base}/streams", params={"cursor": first["next_cursor"]}).json()
    assert (first["items"] + rest["items"], rest["next_cursor"]) == (rows, None)
    assert (
        api.get(f"{base}/streams?stream=1").json()["items"]
        == api.get(f"{base}/streams?node=b").json()["items"]
        == [rows[1]]
    )
    assert api.get(f"{base}/streams/events?node=c").json()["items"] == [events[1]]
