"""Run by `graphmill.store.migrate` on its locked connection, or by `alembic` to draft a revision."""

from alembic import context

from graphmill.settings import load_settings
from graphmill.store.database import Database
from graphmill.store.migrate import COMPARISON
from graphmill.store.tables import Text, metadata


def render_item(kind, item, _):
    """Revisions import nothing of ours, so that they keep working whatever becomes of it."""
    return "sa.Text()" if kind == "type" and isinstance(item, Text) else False


def run(connection):
    context.configure(connection=connection, target_metadata=metadata, render_item=render_item, **COMPARISON)
    context.run_migrations()


if (connection := context.config.attributes.get("connection")) is not None:
    run(connection)
else:
    Database(load_settings()).write(run)
