"""A partition job from upload to rows and files."""

import onnx

from tests.support.partitions import engines
from tests.support.rewriting import parse

MODEL = parse("g (float[N] x) => (float[N] y) { [a] a = Relu(x) [b] b = Sin(a) [c] c = Cos(b) [d] y = Relu(c) }")


def test_the_rows_are_the_reports_clusters_and_their_files_download(api):
    job = api.run(MODEL.SerializeToString(), {"partition": engines("Relu")})
    base = f"/v1/jobs/{job['id']}"
    clusters = api.get(f"{base}/report").json()["partition"]["clusters"]
    assert [cluster["nodes"] for cluster in clusters] == [["a"], ["b", "c"], ["d"]]

    first = api.get(f"{base}/partitions", params={"limit": 2}).json()
    rest = api.get(f"{base}/partitions", params={"cursor": first["next_cursor"]}).json()
    assert (first["items"] + rest["items"], rest["next_cursor"]) == (clusters, None)
    assert api.get(f"{base}/partitions?kind=npu").json()["items"] == clusters[::2]
    assert api.get(f"{base}/partitions?node=c").json()["items"] == [clusters[1]]
    for name in ["partitioned.onnx", *(cluster["file"] for cluster in clusters)]:
        onnx.checker.check_model(api.get(f"{base}/artifacts/{name}").content)


def test_a_node_that_no_engine_takes_fails_the_job_by_name(api):
    job = api.run(MODEL.SerializeToString(), {"partition": {"engines": [{"name": "npu", "ops": ["Relu"]}]}})
    assert (job["status"], job["error"]["code"]) == ("failed", "invalid_spec")
    assert "no engine takes node 'b' (Sin)" in job["error"]["message"]
