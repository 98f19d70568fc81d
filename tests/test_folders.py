"""A folder of models as one job: in Python, from the command and over HTTP."""

import hashlib
import io
import json
import zipfile

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

import graphmill
from graphmill import Client, GraphmillError
from graphmill.cli import app
from tests.support import folders
from tests.support.deployment import Api
from tests.support.deployment import graphmill as command
from tests.support.folders import write_folder, write_prompts
from tests.support.service_fixtures import both_databases, sqlite_only

FILES = {"a.onnx", "onnx/b.onnx", "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"}


@pytest.fixture
def folder(tmp_path):
    return write_folder(tmp_path / "pair", {"a.onnx": folders.encoder(), "onnx/b.onnx": folders.classifier()})


@pytest.fixture
def client(api):
    with Client(str(api.base_url), api.token, retry_s=30) as client:
        yield client


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_model_keeps_its_name_and_the_other_files_are_copied(folder, tmp_path):
    onnx.save(folders.classifier(), folder / "onnx/b.onnx", save_as_external_data=True, location="b.onnx_data")
    (folder / ".env").write_text("private")
    report = graphmill.run(folder, {}, out := tmp_path / "out")
    assert set(report.artifacts) == contents(out).keys() == {*FILES, "report.json", "rewrites.json"}
    assert contents(out)["tokenizer.json"] == contents(folder)["tokenizer.json"]
    assert "Identity" not in {node.op_type for node in onnx.load(out / "onnx/b.onnx").graph.node}
    assert (report.format, report.verification.status) == ("folder", "passed")
    assert {name: one.optimize.nodes_after for name, one in report.models.items()} == {"a.onnx": 4, "onnx/b.onnx": 5}
    assert graphmill.Report.model_validate_json((out / "report.json").read_bytes()).to_json() == report.to_json()
    stored = graphmill.Report.model_validate_json(report.to_json()).with_rewrites((out / "rewrites.json").read_bytes())
    assert stored.rewrites_json() == report.rewrites_json()


def test_the_verdict_is_the_worst_and_names_its_model(folder, tmp_path):
    unknown = folders.encoder()
    unknown.graph.node[2].domain = "acme"
    unknown.opset_import.add(domain="acme", version=1)
    onnx.save(unknown, folder / "c.onnx")
    done = command("run", folder, "-o", tmp_path / "out", "--strict")
    assert (done.returncode, done.stdout.split(": ")[:2]) == (5, ["Verification skipped", "c.onnx"])


def test_a_result_inside_the_folder_is_no_input_and_no_input_is_replaced(folder):
    before = contents(folder)
    for _ in range(2):
        assert set(graphmill.run(folder, {"verify": False}, folder / "fast").artifacts) == {
            *FILES,
            "report.json",
            "rewrites.json",
        }
    with pytest.raises(GraphmillError, match="would overwrite the input"):
        graphmill.run(folder, {"verify": False}, folder)
    assert before.items() <= contents(folder).items()


def test_a_result_replaces_no_other_file_of_the_same_name(client, folder, tmp_path):
    (out := tmp_path / "project").mkdir()
    (out / "config.json").write_bytes(b"mine")
    job = client.wait(client.submit(folder, {"verify": False}).id)
    for write in (lambda: graphmill.run(folder, {"verify": False}, out), lambda: client.download(job.id, out)):
        with pytest.raises(GraphmillError, match=r"config\.json, which no earlier result lists"):
            write()
        assert contents(out) == {"config.json": b"mine"}


def test_a_link_may_lead_to_a_hubs_blob_but_nowhere_else(tmp_path):
    snapshot = write_folder(tmp_path / "repository/snapshots/main", {"model.onnx": folders.classifier()})
    (blobs := tmp_path / "repository/blobs").mkdir()
    (snapshot / "model.onnx").symlink_to((snapshot / "model.onnx").rename(blobs / "1234"))
    assert graphmill.run(snapshot, {}, tmp_path / "out").verification.status == "passed"
    (snapshot / "notes.txt").symlink_to(tmp_path / "out/report.json")
    with pytest.raises(GraphmillError, match=r"'notes\.txt' is a link to no file in"):
        graphmill.run(snapshot, {}, tmp_path / "other")


@pytest.mark.parametrize(
    ("spec", "message"),
    [({"streams": {}}, "streams: this is for one model"), ({"rename": {"logits": "y"}}, r"\(in a\.onnx\)")],
)
def test_what_a_folder_cannot_do_is_refused(folder, tmp_path, spec, message):
    with pytest.raises(GraphmillError, match=message):
        graphmill.run(folder, spec, tmp_path / "out")
    assert not contents(tmp_path / "out")


def test_feeds_in_a_folder_must_have_the_name_of_their_model(folder, tmp_path):
    (samples := tmp_path / "recorded").mkdir()
    write_prompts(samples / "other.npz", 2)
    for model, message in ((folder, r"no model has the name of other\.npz"), (folder / "a.onnx", r"has no a\.npz")):
        with pytest.raises(GraphmillError, match=message):
            graphmill.run(model, {}, tmp_path / "out", samples=samples)
    (samples / "test").mkdir()
    for name in ("a.npz", "test/a.npz"):
        write_prompts(samples / name, 2)
    with pytest.raises(GraphmillError, match=r"a\.npz and test/a\.npz are for the same model"):
        graphmill.run(folder, {}, tmp_path / "out", samples=samples)


@sqlite_only
@pytest.mark.parametrize(("name", "counts"), [("other.npz", [2, 2]), ("b.npz", [0, 2])])
def test_feeds_given_as_one_file_are_for_every_model_unless_named_after_one(client, folder, tmp_path, name, counts):
    samples = write_prompts(tmp_path / name, 2)
    remote = client.report(client.wait(client.submit(folder, samples=samples).id).id)
    for report in (remote, graphmill.run(folder, {}, tmp_path / "out", samples=samples)):
        assert [one.verification.samples for one in report.models.values()] == counts


@both_databases
def test_a_folder_is_one_job_and_known_files_are_not_sent_again(client, folder, tmp_path):
    (samples := tmp_path / "recorded").mkdir()
    write_prompts(samples / "a.npz", 2)
    write_prompts(samples / "b.npz", 3)
    sent = []
    job = client.wait(client.submit(folder, samples=samples).id)
    assert (job.name, job.verdict) == ("pair", "passed")
    assert [one.verification.samples for one in client.report(job.id).models.values()] == [2, 3]
    client.download(job.id, tmp_path / "out")
    assert contents(tmp_path / "out").keys() == {*FILES, "report.json", "rewrites.json"}
    assert client.submit(folder, samples=samples).cached
    (folder / "README.md").write_text("new")
    graph = client.upload(folder, lambda _, total: sent.append(total))
    assert (set(sent), set(graph.data)) == ({3}, {*FILES, "README.md"})
    assert graph.bytes >= sum(map(len, contents(folder).values()))


@sqlite_only
def test_a_download_never_replaces_the_folder_that_was_submitted(api, client, folder):
    job, before = client.wait(client.submit(folder, {"verify": False}).id), contents(folder)
    with Client(str(api.base_url), api.token) as other:
        for one in (client, other):
            with pytest.raises(GraphmillError, match="would overwrite the input"):
                one.download(job.id, folder)
    assert contents(folder) == before
    assert api.get(f"/v1/jobs/{job.id}/result/nodes").json()["detail"].startswith("the file is a folder of models")


@sqlite_only
def test_the_command_submits_a_generator_with_texts(api, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    folder = write_folder(tmp_path / "gpt", {"model.onnx": folders.decoder()})
    (texts := tmp_path / "texts.csv").write_text("id,text\n1,w1 w2 w3 w4 w5 w6 w7\n")
    monkeypatch.setenv("GRAPHMILL_URL", str(api.base_url))
    monkeypatch.setenv("GRAPHMILL_TOKEN", api.token)
    arguments = ["submit", str(folder), "-o", str(tmp_path / "out"), "--samples", str(texts)]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    runs = json.loads((tmp_path / "out/report.json").read_bytes())["models"]["model.onnx"]["verification"]["runs"]
    assert [run["input_ids"] for run in runs[:2]] == [[1, 7], [1, 1]]


@both_databases
def test_one_request_takes_a_folder_and_one_returns_it(api, folder):
    parts = [("file", item) for item in contents(folder).items()]
    np.savez(samples := io.BytesIO(), input_ids=[[3, 4]])
    job = api.post("/v1/jobs?wait=60", files=[*parts, ("samples", ("s", samples.getvalue()))]).json()
    with zipfile.ZipFile(io.BytesIO(api.get(f"/v1/jobs/{job['id']}/archive").content)) as archive:
        assert set(archive.namelist()) == {*FILES, "report.json", "rewrites.json"}


@sqlite_only
@pytest.mark.parametrize(
    "name", ["../a.txt", "/etc/a.txt", "b/../../a", "b\\..\\a", "C:a", "b//a", "A.ONNX", "a.onnx/b", "report.json/a"]
)
def test_a_path_that_leaves_the_folder_or_collides_is_refused(api, name):
    digest = hashlib.sha256(b"x").hexdigest()
    for parts in ([("file", (name, b"x"))], [("stored", (None, json.dumps({name: digest})))]):
        answer = api.post("/v1/graphs", files=[("file", ("a.onnx", b"x")), *parts])
        assert (answer.status_code, answer.json()["code"]) == (422, "invalid_graph")


@both_databases
def test_a_digest_gives_no_access_to_a_file_of_another_project(api, farm):
    digest = hashlib.sha256(b"ours").hexdigest()
    assert api.post("/v1/graphs", files=[("file", ("a.onnx", b"ours"))]).status_code == 201
    with Api(farm.server.url, farm.token()) as other:
        for caller, missing, status in ((api, [], 201), (other, [digest], 404)):
            assert caller.post("/v1/graphs/missing", json={"digests": [digest]}).json() == {"digests": missing}
            stored = [("stored", (None, json.dumps({"b.onnx": digest})))]
            assert caller.post("/v1/graphs", files=stored).status_code == status


def test_a_decoder_that_is_given_as_a_file_is_verified_on_the_step_after_its_prompt():
    empty = {f"past_key_values.0.decoder.{kind}": np.zeros((1, 1, 0, folders.WIDTH)) for kind in ("key", "value")}
    report = graphmill.optimize(folders.decoder(), samples=[{"input_ids": [[3] * 23], **empty}]).report
    runs = [(run["input_ids"][1], run["past_key_values.0.decoder.key"][2]) for run in report.verification.runs]
    assert runs[:2] == [(23, 0), (1, 23)]


def test_a_decoder_that_cannot_generate_is_checked_by_itself(tmp_path):
    folder = write_folder(tmp_path / "in", {"model.onnx": folders.decoder()}, vocab_size=10**6)
    report = graphmill.run(folder, {}, tmp_path / "out")
    assert (report.verification.status, report.warnings[0].code) == ("passed", "no_text_generated")
