"""Give the farm an id, by which processes know its blob store"""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade():
    farm = op.create_table(
        "farm",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("store_is_marked", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_farm")),
    )
    op.bulk_insert(farm, [{"id": uuid.uuid4().hex, "store_is_marked": False}])
