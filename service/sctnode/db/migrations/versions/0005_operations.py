"""Alerts, removals and backups."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "notices",
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("job_id", sa.Integer),
        sa.Column("text", sa.Text, nullable=False),
        sa.Column("raised_at", sa.DateTime, nullable=False),
        sa.Column("due_at", sa.DateTime),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("channel", "key", name="pk_notices"),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_notices_job_id", ondelete="CASCADE"),
    )
    op.create_index("ix_notices_job_id", "notices", ["job_id"])
    op.create_table(
        "removed_series",
        sa.Column("uid_hash", sa.Text, nullable=False),
        sa.Column("last_version", sa.Integer, nullable=False),
        sa.Column("last_version_sent", sa.Integer),
        sa.PrimaryKeyConstraint("uid_hash", name="pk_removed_series"),
    )
    op.create_table(
        "discards", sa.Column("path", sa.Text, nullable=False), sa.PrimaryKeyConstraint("path", name="pk_discards")
    )
    op.create_table(
        "backups",
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("restored_at", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_backups"),
    )
    op.drop_index("ix_daily_doses_state", "daily_doses")
    op.create_index("ix_daily_doses_state_and_since", "daily_doses", ["state", "state_since"])
    # Without these, removing one object or series would read a whole table.
    for table, column in (("links", "instance_id"), ("jobs", "planning_id"), ("jobs", "chosen_planning_id")):
        op.create_index(f"ix_{table}_{column}", table, [column])
