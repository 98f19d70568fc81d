"""Count a result's warnings"""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade():
    op.add_column("results", sa.Column("warnings", sa.BigInteger(), nullable=True))
