"""The dose of the day."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "daily_doses",
        sa.Column("job_id", sa.Integer, nullable=False),
        sa.Column("state", sa.String(32), nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("state_since", sa.DateTime, nullable=False),
        sa.Column("seen_instance_id", sa.Integer, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("lease", sa.Text),
        sa.Column("lease_until", sa.DateTime),
        sa.Column("figures", sa.Text),
        sa.Column("alerts", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("job_id", name="pk_daily_doses"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_daily_doses_job_id", ondelete="CASCADE"),
    )
    op.create_index("ix_daily_doses_state", "daily_doses", ["state"])
