"""Downloads and archives, from a folder and from S3."""

import email
import random
import tracemalloc
import zipfile
from itertools import repeat

import httpx
import numpy as np
import onnx
import pytest

from graphmill import Client
from graphmill.api.archives import zip_stream
from graphmill.api.downloads import requested_ranges
from graphmill.store import results, tables
from tests.support.deployment import Api, environment, graphmill, tiny_model
from tests.support.service_fixtures import sqlite_only
from tests.support.stored import hashed

MIB = 2**20


def job_with_large_model(api):
    """Returns a job whose `model.onnx` has several chunks, the file's URL and its content."""
    model = onnx.load_from_string(tiny_model())
    weights = np.frombuffer(random.Random(api.token).randbytes(3 * MIB), np.uint8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "unused"))
    job = api.run(model.SerializeToString(), {"optimize": False, "verify": False})
    url = f"/v1/jobs/{job['id']}/artifacts/model.onnx"
    content = api.get(url).content
    assert len(content) > 3 * MIB
    return job, url, content


def test_head_conditions_and_ranges(farm, api):
    job, url, content = job_with_large_model(api)
    size, etag = len(content), api.head(url).headers["etag"]

    for path in (url, f"/v1/jobs/{job['id']}/report", f"/v1/jobs/{job['id']}/archive"):
        whole, head = api.get(path), api.head(path)
        del whole.headers["date"], head.headers["date"]
        assert (head.status_code, head.content, head.headers) == (200, b"", whole.headers)
        assert "no-store" in whole.headers["cache-control"]
        tag = whole.headers["etag"]
        for held in (tag, f'"other", W/{tag.removeprefix("W/")}', "*"):
            unchanged = api.get(path, headers={"If-None-Match": held})
            assert (unchanged.status_code, unchanged.content, unchanged.headers["etag"]) == (304, b"", tag)
        assert api.get(path, headers={"If-None-Match": '"other"'}).content == whole.content
        assert Api(farm.server.url).head(path, headers={"If-None-Match": tag}).status_code == 401
        assert Api(farm.server.url, farm.token()).head(path, headers={"If-None-Match": tag}).status_code == 404

    parts = {"0-0": (0, 1), f"5-{2 * MIB}": (5, 2 * MIB + 1), "7-": (7, size), "-9": (size - 9, size)}
    for asked, (start, stop) in parts.items():
        part = api.get(url, headers={"Range": f"bytes={asked}", "If-Range": etag})
        assert (part.status_code, part.headers["content-range"]) == (206, f"bytes {start}-{stop - 1}/{size}")
        assert part.content == content[start:stop]
    several = api.get(url, headers={"Range": "bytes=0-3, -4"})
    message = email.message_from_bytes(
        f"Content-Type: {several.headers['content-type']}\n\n".encode() + several.content
    )
    assert [part.get_payload(decode=True) for part in message.get_payload()] == [content[:4], content[-4:]]
    past_the_end = api.get(url, headers={"Range": f"bytes={size}-"})
    assert (past_the_end.status_code, past_the_end.headers["content-range"]) == (416, f"bytes */{size}")
    assert api.get(url, headers={"Range": "bytes=0-3", "If-Range": '"other"'}).content == content


@pytest.mark.parametrize(
    ("header", "parts"),
    [
        ("Bytes=2-99999999999999999999", [range(2, 10)]),
        ("bytes=-99", [range(10)]),
        ("bytes=8-, 0-3,2-5,, 20-", [range(6), range(8, 10)]),
        *((header, []) for header in ("bytes=10-", "bytes=-0")),
        *((header, None) for header in ("", "bytes=", "bytes=-", "bytes=5-2", "bytes=a-b", "lines=1-2", "bytes=²-")),
        ("bytes=" + "0-1," * 101, None),
    ],
)
def test_a_range_header_is_read_as_the_standard_says(header, parts):
    assert requested_ranges(header, 10) == parts


def test_a_corrupt_blob_never_arrives_as_a_whole_download(farm, api):
    job, url, content = job_with_large_model(api)
    digest, _ = results.artifact(farm.store, api.get("/v1/session").json()["project"], job["id"], "model.onnx")
    farm.store.blobs.objects.put(digest, hashed(farm.store, content[::-1]).path)
    with pytest.raises(httpx.RemoteProtocolError):
        api.get(f"/v1/jobs/{job['id']}/archive")
    assert api.get(url).json()["code"] == "damaged_blob"
    farm.store.blobs.objects.put(digest, hashed(farm.store, content).path)
    assert api.get(url).content == content
    with farm.store.db.read() as connection:
        assert not connection.execute(tables.blobs.select().where(tables.blobs.c.digest == digest)).one().damaged


def test_the_archive_has_every_artifact(farm, api, tmp_path):
    job = api.run(spec={"partition": {"by": "stages", "count": 2}, "verify": False})
    assert "parts/001.onnx" in job["artifacts"]
    with Client(farm.server.url, api.token) as client:
        saved = client.download_archive(job["id"], tmp_path / "new/all.zip")
    with zipfile.ZipFile(saved) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {
            name: api.get(f"/v1/jobs/{job['id']}/artifacts/{name}").content for name in job["artifacts"]
        }
    assert api.get(f"/v1/jobs/{api.run(b'no model')['id']}/archive").status_code == 409


@sqlite_only
def test_the_command_saves_an_archive(farm, api, tmp_path):
    (tmp_path / "tiny.onnx").write_bytes(tiny_model())
    env = environment(url=farm.server.url, token=api.token)
    run = graphmill("submit", "tiny.onnx", "--archive", env=env, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert zipfile.ZipFile(tmp_path / "out/artifacts.zip").namelist() == ["model.onnx", "report.json", "rewrites.json"]


def test_a_large_archive_is_zip64_and_is_made_in_constant_memory(monkeypatch, tmp_path):
    # zipfile refuses an entry past this limit unless it was opened for zip64. The real limits are 32 times as high.
    monkeypatch.setattr("zipfile.ZIP64_LIMIT", 64 * MIB)
    monkeypatch.setattr("graphmill.api.archives._ZIP64_FROM_BYTES", 32 * MIB)
    entries = [("weights", 65 * MIB, repeat(bytes(MIB), 65)), ("empty", 0, []), ("größe", 4, [b"last"])]
    tracemalloc.start()
    with (tmp_path / "all.zip").open("wb") as file:
        file.writelines(zip_stream(entries))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * MIB
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        assert archive.getinfo("weights").extract_version == zipfile.ZIP64_VERSION
        assert (archive.testzip(), archive.read("empty"), archive.read("größe")) == (None, b"", b"last")
