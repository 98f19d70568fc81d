"""Bring the jobs of revision 0001 to the form that later ones have"""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade():
    op.execute("UPDATE jobs SET workflow = id WHERE workflow IS NULL AND NOT cached")
    for kind, path in (("index", "index.build:write_index"), ("layout", "layout.drawing:write_layout")):
        rename = sa.text("UPDATE jobs SET function = :kind WHERE function = :path")
        op.execute(rename.bindparams(kind=kind, path=f"graphmill.engine.{path}"))

    # Workers look for a job only in its project's partition of the queue. A new database has no queue yet.
    schema = None if op.get_bind().dialect.name == "sqlite" else "dbos"
    if sa.inspect(op.get_bind()).has_table("workflow_status", schema):
        op.execute(f"""
            UPDATE {schema or "main"}.workflow_status
            SET queue_partition_key = coalesce((SELECT project FROM jobs WHERE id = workflow_uuid), 'default')
            WHERE queue_partition_key IS NULL
                AND queue_name IN ('jobs', 'derivations') AND status IN ('ENQUEUED', 'PENDING')
        """)
