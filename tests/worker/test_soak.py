import shutil

import pytest

from benchmarks.soak import soak
from tests.support.backends import Postgres
from tests.support.service_fixtures import require


@pytest.mark.slow
def test_a_short_soak_loses_doubles_and_damages_nothing():
    require(Postgres.programs(), "PostgreSQL")
    require(shutil.which("weed"), "SeaweedFS")
    outcome = soak(100)
    assert outcome.violations == []
    assert outcome.faults.keys() == {"workers killed", "database restarts", "blob store restarts", "runs of gc"}
    assert len(outcome.downloads) > 150
