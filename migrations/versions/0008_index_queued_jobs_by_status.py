"""Begin the index of queued jobs with their status, or SQLite prefers one that makes it read them all"""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade():
    op.drop_index("ix_jobs_needs_project_priority_seq", "jobs")
    columns, where = (
        ["status", "needs", "project", "priority", "seq"],
        sa.text("status = 'queued' AND function IS NULL"),
    )
    op.create_index(f"ix_jobs_{'_'.join(columns)}", "jobs", columns, sqlite_where=where, postgresql_where=where)
