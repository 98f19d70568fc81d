"""Brings our tables and the queue's up to date. Any number of processes may do so at once."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from dbos import DBOS

from graphmill.settings import SettingsError
from graphmill.store.database import Database, is_pooled, reaching_database
from graphmill.store.dbos_internals import migrate_behind_pooler
from graphmill.store.tables import metadata

_ADVISORY_LOCK = int.from_bytes(b"graphmil")


def _is_ours(name: str | None, kind: str, _: object) -> bool:
    """Tells graphmill's tables from those of DBOS, which share one schema on SQLite."""
    return kind != "table" or name in metadata.tables


COMPARISON = {"include_name": _is_ours, "render_as_batch": True}


def migrate(db: Database) -> None:
    def upgrade(connection: sa.Connection) -> None:
        if not db.is_sqlite:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_scripts()).replace("%", "%%"))
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise SettingsError(f"the database is from a newer release of graphmill: {error}") from None

    db.write(upgrade)
    with db.read() as connection:
        pooled = is_pooled(connection)
    with reaching_database():
        if pooled:
            migrate_behind_pooler(db.engine)
        else:
            DBOS.migrate(db.url)


def _scripts() -> Path:
    """A wheel has them inside the package; a checkout has them at its top."""
    package = Path(__file__).resolve().parents[1]
    packaged = package / "migrations"
    return packaged if packaged.is_dir() else package.parents[1] / "migrations"
