"""The database's identity, the node's processes, outages and disk, bursts of old CBCTs, and waits for a person."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

# The node is known to have run at its last event, so that a wrong clock at the upgrade is noticed.
THE_NODE = """
    INSERT INTO node (identity, running_at) SELECT :identity, max(at) FROM (
        SELECT at FROM events UNION ALL SELECT last_image_at FROM series
    ) AS activity
"""


def upgrade() -> None:
    op.create_table(
        "node",
        sa.Column("identity", sa.Text, nullable=False),
        sa.Column("running_at", sa.DateTime),
        sa.Column("routing", sa.Text),
        sa.PrimaryKeyConstraint("identity", name="pk_node"),
    )
    op.execute(sa.text(THE_NODE).bindparams(identity=uuid.uuid4().hex))
    op.create_table(
        "processes",
        *(sa.Column(name, sa.Text, nullable=False) for name in ("key", "host", "roles", "routing")),
        sa.Column("storage_problem", sa.Text),
        sa.Column("seen_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_processes"),
    )
    op.create_table(
        "outages",
        sa.Column("began_at", sa.DateTime, nullable=False),
        sa.Column("ended_at", sa.DateTime, nullable=False),
        sa.PrimaryKeyConstraint("began_at", name="pk_outages"),
    )
    op.create_index("ix_outages_ended_at", "outages", ["ended_at"])
    op.create_table(
        "disk_readings",
        sa.Column("at", sa.DateTime, nullable=False),
        sa.Column("free_bytes", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("at", name="pk_disk_readings"),
    )
    for name in ("old_scan", "awaits_planning_ct"):
        op.add_column("jobs", sa.Column(name, sa.Boolean, nullable=False, server_default=sa.false()))
    # The scheduler then finds out at once which of them wait for a planning CT.
    op.execute("UPDATE jobs SET news = true, due_at = state_since WHERE state = 'waiting'")
    op.add_column("jobs", sa.Column("burst", sa.String(32)))
    op.add_column("removed_series", sa.Column("first_image_hash", sa.Text))
