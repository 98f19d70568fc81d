"""Let jobs wait outside a slot, projects take turns, and blobs be repaired"""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade():
    op.add_column("blobs", sa.Column("alias", sa.Text(), nullable=True))
    op.add_column("blobs", sa.Column("damaged", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_table(
        "discarded_objects",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("deleted_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("name", name=op.f("pk_discarded_objects")),
    )
    op.add_column("results", sa.Column("reusable", sa.Boolean(), nullable=False, server_default=sa.true()))
    op.add_column("jobs", sa.Column("workflow", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("postponed_until", sa.Double(), nullable=True))
    op.add_column("jobs", sa.Column("stalled_s", sa.Double(), nullable=False, server_default="0"))
    for columns, condition in (
        (["status", "postponed_until"], sa.text("postponed_until IS NOT NULL")),
        (["project", "started_at"], sa.text("function IS NULL")),
    ):
        name = op.f(f"ix_jobs_{'_'.join(columns)}")
        op.create_index(name, "jobs", columns, sqlite_where=condition, postgresql_where=condition)
