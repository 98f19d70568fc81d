"""Record what a job took from an earlier job"""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade():
    op.add_column("jobs", sa.Column("lineage_key", sa.Text(), nullable=True))
