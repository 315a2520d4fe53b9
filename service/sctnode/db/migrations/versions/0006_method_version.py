"""The method under which a model was commissioned. All earlier commissionings were made under the first."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("commissionings", sa.Column("method", sa.Integer, nullable=False, server_default="1"))
