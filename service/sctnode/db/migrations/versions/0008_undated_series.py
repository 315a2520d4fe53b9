"""When a poll first saw each series for which an archive gives no date."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "undated_series",
        sa.Column("archive", sa.Text, nullable=False),
        sa.Column("days", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("archive", name="pk_undated_series"),
    )
