"""Calls to S3 while it cannot be reached."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from obstore.exceptions import GenericError

from graphmill.store.errors import DamagedBlobError, UnavailableError
from graphmill.store.objects import Bucket, reaching_storage
from tests.support.backends import Relay, until


def test_calls_wait_for_a_restart_and_give_up_after_their_time(seaweed, tmp_path, monkeypatch):
    # More than the sockets can buffer, and enough for a multipart upload.
    content, file = random.Random(0).randbytes(2**20) * 48, tmp_path / "model"
    file.write_bytes(content)
    with closing(Relay(seaweed.port)) as relay, ThreadPoolExecutor() as pool:
        for name, value in (seaweed.environment | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.port}"}).items():
            monkeypatch.setenv(name, value)
        url = seaweed.new_bucket()
        bucket, impatient = Bucket(url, retry_s=90), Bucket(url, retry_s=0.5)
        for name in ("kept", "dropped"):
            bucket.put(name, file)
        download = bucket.stream("kept", range(len(content)))
        first_chunk = next(download)

        relay.close()
        calls = {
            "download": pool.submit(lambda: b"".join([first_chunk, *download]) == content),
            "fetch": pool.submit(lambda: bucket.fetch("kept", tmp_path).read_bytes() == content),
            "put": pool.submit(lambda: bucket.put("new", file) or bucket.holds("new", file)),
            "delete": pool.submit(lambda: bucket.delete(["dropped"]) or not bucket.holds("dropped", file)),
        }
        for call in (bucket.check, lambda: impatient.size("kept")):
            with pytest.raises(UnavailableError), reaching_storage():
                call()
        assert [name for name, call in calls.items() if call.done()] == []
        relay.start()
        assert {name: call.result() for name, call in calls.items()} == dict.fromkeys(calls, True)


@pytest.mark.parametrize("deployment", ["s3"], indirect=True)
def test_a_download_that_fails_leaves_no_file(store, tmp_path):
    (folder := tmp_path / "downloads").mkdir()
    with pytest.raises(DamagedBlobError):
        store.blobs.fetch("0" * 64, folder)
    assert list(folder.iterdir()) == []


def test_only_some_threads_wait_at_once(monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "unused")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "unused")
    monkeypatch.delenv("AWS_PROFILE", raising=False)
    bucket, is_up = Bucket("s3://never-called", retry_s=60), False

    def request():
        if not is_up:
            raise GenericError("connection refused")

    with ThreadPoolExecutor(30) as pool:
        calls = [pool.submit(bucket._retried, request) for _ in range(30)]
        until(lambda: sum(call.done() for call in calls) >= 6, what="the surplus calls to fail")
        is_up = True
    assert sum(call.exception() is None for call in calls) == 24
