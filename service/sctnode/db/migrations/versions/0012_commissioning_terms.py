"""What a commissioning covers, its second signature and its self-test. An earlier one covers nothing."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.add_column("commissionings", sa.Column("terms", sa.Text, nullable=False, server_default="{}"))
    op.add_column("commissionings", sa.Column("second_signature", sa.Text))
    op.add_column("commissionings", sa.Column("last_self_test", sa.Text))
