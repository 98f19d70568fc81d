import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from graphmill.settings import ServiceSettings, SettingsError
from graphmill.store import attempts
from graphmill.store.database import Database
from graphmill.store.migrate import COMPARISON, migrate
from graphmill.store.tables import jobs, metadata
from tests.support.releases import RELEASES, restore
from tests.support.stored import dbos_client


def test_the_migrations_build_exactly_the_declared_tables(store):
    with store.db.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=COMPARISON), metadata) == []
        tables = set(sa.inspect(connection).get_table_names())
    assert tables == {*metadata.tables, "alembic_version"} or (store.db.is_sqlite and tables > metadata.tables.keys())


def test_several_processes_may_migrate_an_empty_database_at_once(deployment):
    processes = [deployment.start("token", "create") for _ in range(3)]
    assert [process.popen.wait(90) for process in processes] == [0] * 3, [p.log.read_text() for p in processes]


def test_a_hidden_job_that_revision_0001_queued_still_runs(deployment):
    queued = restore(RELEASES[0], deployment)["queued"]
    old_layout = {
        "function": "graphmill.engine.layout.drawing:write_layout",
        "spec": {"group": "scope", "format": None},
    }
    db = Database(
        ServiceSettings(data_dir=deployment.folder / "data", database_url=deployment.env.get("GRAPHMILL_DATABASE_URL"))
    )
    db.execute(jobs.update().where(jobs.c.id == queued).values(old_layout))
    db.close()

    store = deployment.store
    (workflow,) = dbos_client(store).list_workflows(workflow_ids=[queued])
    assert workflow.queue_partition_key == "vision"
    assert attempts.begin(store, workflow.workflow_id, "worker").job.function == "layout"


def test_a_database_from_a_newer_release_is_refused(store):
    store.db.write(lambda connection: connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(SettingsError, match="newer release"):
        migrate(store.db)
