import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from graphmill.settings import SettingsError
from graphmill.store.migrate import COMPARISON, migrate
from graphmill.store.tables import metadata


def test_the_migrations_build_exactly_the_declared_tables(store):
    with store.db.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=COMPARISON), metadata) == []
        tables = set(sa.inspect(connection).get_table_names())
    assert tables == {*metadata.tables, "alembic_version"} or (store.db.is_sqlite and tables > metadata.tables.keys())


def test_several_processes_may_migrate_an_empty_database_at_once(deployment):
    processes = [deployment.start("token", "create") for _ in range(3)]
    assert [process.popen.wait(90) for process in processes] == [0] * 3, [p.log.read_text() for p in processes]


def test_a_database_from_a_newer_release_is_refused(store):
    store.db.write(lambda connection: connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'")))
    with pytest.raises(SettingsError, match="newer release"):
        migrate(store.db)
