"""The service behind the PgBouncer configuration of the docs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest

from tests.support.deployment import Api, Deployment
from tests.support.proxies import PgBouncer, find_program
from tests.support.service_fixtures import require

_LEFT_IN_THE_SESSION = """
    SELECT current_setting('idle_in_transaction_session_timeout'), (SELECT count(*) FROM pg_prepared_statements),
        (SELECT count(*) FROM pg_listening_channels()),
        (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid())
"""


@pytest.fixture
def pooler(request, postgres, tmp_path):
    require(find_program("pgbouncer"), "PgBouncer")
    with closing(PgBouncer(tmp_path, postgres.new_database(), request.param)) as pooler:
        yield pooler


@pytest.mark.parametrize("pooler", ["transaction"], indirect=True)
def test_processes_migrate_at_once_run_jobs_and_leave_nothing_in_a_session(pooler, tmp_path):
    # No poll of the queue falls within the test, so only noticing a commit can start a job or end a wait.
    with Deployment(tmp_path, database_url=pooler.url, poll_s=600) as deployment:
        server, worker = deployment.serve(workers=0), deployment.worker()
        api = Api(server.url, deployment.token())
        worker.logged(message="worker started")
        with ThreadPoolExecutor(4) as threads:
            jobs = list(threads.map(lambda _: api.run(spec={"verify": False}), range(12)))
        assert {job["status"] for job in jobs} == {"succeeded"}
        assert api.get(f"/v1/jobs/{jobs[0]['id']}/report").is_success
        assert [entry for entry in server.entries() + worker.entries() if entry["level"] != "info"] == []
        with deployment.store.db.engine.begin() as connection:
            assert connection.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "15s"

    with ExitStack() as stack:  # open transactions, so that each gets another of the server's sessions
        sessions = [stack.enter_context(psycopg.connect(pooler.url)) for _ in range(10)]
        assert {session.execute(_LEFT_IN_THE_SESSION).fetchone() for session in sessions} == {("0", 0, 0, 0)}


@pytest.mark.parametrize("pooler", ["statement"], indirect=True)
def test_statement_mode_is_refused_at_start(pooler, tmp_path):
    refusal = Deployment(tmp_path, database_url=pooler.url).command("serve", "--port=0")
    assert refusal.returncode != 0
    assert "statement pooling mode" in refusal.stderr
    assert "Traceback" not in refusal.stderr
