"""Fixtures for tests of the service. Those that need PostgreSQL or SeaweedFS are skipped without them, except in CI."""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.backends import Postgres, Seaweed
from tests.support.deployment import Api, Deployment


def require(found, program):
    if not found:
        (pytest.fail if os.environ.get("REQUIRE_SERVERS") else pytest.skip)(f"{program} is not installed")


@pytest.fixture(scope="session")
def postgres():
    require(Postgres.programs(), "PostgreSQL")
    with closing(Postgres()) as server:
        yield server


@pytest.fixture(scope="session")
def seaweed():
    require(shutil.which("weed"), "SeaweedFS")
    # Not pytest's folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory() as folder, closing(Seaweed(Path(folder))) as server:
        yield server


def backend_settings(request):
    settings = {}
    if "postgresql" in request.param:
        settings["database_url"] = request.getfixturevalue("postgres").new_database()
    if "s3" in request.param:
        seaweed = request.getfixturevalue("seaweed")
        settings |= {"blob_url": seaweed.new_bucket(), **seaweed.environment}
    return settings


@pytest.fixture(params=["sqlite", "postgresql"])
def deployment(request, tmp_path):
    """An empty database, with nothing running."""
    with Deployment(tmp_path, **backend_settings(request)) as deployment:
        yield deployment


@pytest.fixture
def store(deployment):
    return deployment.store


@pytest.fixture(scope="session")
def _farms():
    farms = {}
    yield farms
    for farm in farms.values():
        farm.__exit__()


@pytest.fixture(params=["sqlite", "postgresql+s3"])
def farm(request, _farms, tmp_path_factory):
    """A running service with two slots, which tests share."""
    if request.param not in _farms:
        settings = backend_settings(request)
        farm = _farms[request.param] = Deployment(tmp_path_factory.mktemp("farm"), **settings)
        farm.server = farm.serve(workers=2)
        farm.server.logged(message="worker started")
    return _farms[request.param]


@pytest.fixture
def api(farm):
    """A client in a project of its own."""
    with Api(farm.server.url, farm.token()) as api:
        yield api


both_databases = pytest.mark.parametrize("farm", ["sqlite", "postgresql"], indirect=True)
"""For a test that needs no S3, so that it covers PostgreSQL also where SeaweedFS is missing."""
sqlite_only = pytest.mark.parametrize("farm", ["sqlite"], indirect=True)
