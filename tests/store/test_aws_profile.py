import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from graphmill.settings import SettingsError
from graphmill.store.errors import UnavailableError
from graphmill.store.objects import Bucket, reaching_storage


@pytest.fixture
def signatures(tmp_path, monkeypatch):
    """Sets up profiles for an empty bucket on loopback. Yields the `Authorization` header of each request to it."""
    seen = []

    class EmptyBucket(BaseHTTPRequestHandler):
        def do_HEAD(self):
            seen.append(self.headers["Authorization"])
            self.send_error(404)

    with ThreadingHTTPServer(("127.0.0.1", 0), EmptyBucket) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        helper = {"Version": 1, "AccessKeyId": "FROM_HELPER", "SecretAccessKey": "secret"}
        (tmp_path / "current").write_text(json.dumps(helper))
        (tmp_path / "expired").write_text(json.dumps(helper | {"Expiration": "2001-01-01T00:00:00Z"}))
        helpers = {name: f"credential_process = cat {tmp_path / name}" for name in ("current", "expired")}
        sections = {"keys": "", "empty": "", **helpers}.items()
        (tmp_path / "config").write_text(
            "".join(f"[profile {name}]\nregion = eu-north-1\nendpoint_url = {url}\n{more}\n" for name, more in sections)
        )
        (tmp_path / "credentials").write_text("[keys]\naws_access_key_id = FROM_FILE\naws_secret_access_key = secret\n")
        for name in [name for name in os.environ if name.upper().startswith("AWS_") or name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        # Neither botocore nor obstore may look for credentials anywhere but in these files and at this server.
        for name, value in {
            "AWS_CONFIG_FILE": tmp_path / "config",
            "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "credentials",
            "BOTO_CONFIG": tmp_path / "none",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": url,
            "AWS_METADATA_ENDPOINT": url,
        }.items():
            monkeypatch.setenv(name, str(value))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield seen
        server.shutdown()


@pytest.mark.parametrize(
    ("variables", "key", "region"),
    [
        ({"AWS_PROFILE": "keys"}, "FROM_FILE", "eu-north-1"),
        ({"AWS_PROFILE": "current", "AWS_REGION": "us-west-2"}, "FROM_HELPER", "us-west-2"),
        ({"AWS_PROFILE": "keys", "AWS_ACCESS_KEY_ID": "GIVEN", "AWS_SECRET_ACCESS_KEY": "s"}, "GIVEN", "eu-north-1"),
    ],
)
def test_a_profile_gives_what_no_variable_gives(signatures, monkeypatch, variables, key, region):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert not Bucket("s3://bucket/blobs", retry_s=0).exists("name")
    (signature,) = signatures
    assert f"Credential={key}/" in signature
    assert f"/{region}/s3/" in signature


@pytest.mark.parametrize("profile", ["mistyped", "empty"])
def test_a_profile_that_gives_no_credentials_is_refused(signatures, monkeypatch, profile):
    monkeypatch.setenv("AWS_PROFILE", profile)
    with pytest.raises(SettingsError, match=profile):
        Bucket("s3://bucket/blobs", retry_s=0)


def test_credentials_that_cannot_be_renewed_are_an_outage(signatures, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "expired")
    bucket = Bucket("s3://bucket/blobs", retry_s=0)
    with pytest.raises(UnavailableError, match="expired"), reaching_storage():
        bucket.exists("name")
    assert signatures == []
