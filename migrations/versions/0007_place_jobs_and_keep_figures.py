"""Record what workers have and jobs need, the baselines of gates, and the headline figures of results"""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade():
    op.add_column("workers", sa.Column("abilities", sa.JSON(), nullable=True))

    op.add_column("jobs", sa.Column("needs", sa.Text(), nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("baseline_request", sa.Text(), nullable=True))
    op.add_column("jobs", sa.Column("baseline_job", sa.Text(), nullable=True))
    # SQLite takes a foreign key only together with its column.
    key = "INTEGER" if op.get_bind().dialect.name == "sqlite" else "BIGINT"
    op.execute(f"ALTER TABLE jobs ADD COLUMN baseline {key} CONSTRAINT fk_jobs_baseline REFERENCES graphs (seq)")
    op.create_index("ix_jobs_baseline", "jobs", ["baseline"])
    _partial_index("jobs", ["needs", "project", "priority", "seq"], "status = 'queued' AND function IS NULL")

    # The API fills in the figures of these results, from their reports in the blob store.
    op.add_column("results", sa.Column("headline", sa.JSON(), nullable=True))
    op.add_column("results", sa.Column("gate_passed", sa.Boolean(), nullable=True))
    _partial_index("results", ["seq"], "headline IS NULL")


def _partial_index(table, columns, condition):
    where = sa.text(condition)
    op.create_index(f"ix_{table}_{'_'.join(columns)}", table, columns, sqlite_where=where, postgresql_where=where)
