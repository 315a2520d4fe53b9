"""Imagers, their readings from patients' scans, and phantom scans."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def _of_a_scan(table: str) -> tuple[sa.schema.SchemaItem, ...]:
    return (
        sa.Column("id", sa.Integer, nullable=False),
        sa.Column("imager_id", sa.Integer, nullable=False),
        sa.Column("series_id", sa.Integer),
        sa.PrimaryKeyConstraint("id", name=f"pk_{table}"),
        sa.ForeignKeyConstraint(["imager_id"], ["imagers.id"], name=f"fk_{table}_imager_id"),
        sa.ForeignKeyConstraint(["series_id"], ["series.id"], name=f"fk_{table}_series_id", ondelete="SET NULL"),
        sa.UniqueConstraint("series_id", name=f"uq_{table}_series_id"),
        sa.Index(f"ix_{table}_imager_id", "imager_id"),
    )


def upgrade() -> None:
    op.create_table(
        "imagers",
        sa.Column("id", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("source", "station", "protocol")),
        sa.Column("baseline_after", sa.Integer, nullable=False),
        sa.Column("drift", sa.Text),
        sa.Column("drift_at", sa.DateTime),
        sa.PrimaryKeyConstraint("id", name="pk_imagers"),
        sa.UniqueConstraint("source", "station", "protocol", name="uq_imagers_source"),
    )
    op.create_table(
        "imager_readings",
        *_of_a_scan("imager_readings"),
        sa.Column("first_id", sa.Integer),
        sa.Column("at", sa.DateTime, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("air", "water", "noise", "gain")),
        sa.Index("ix_imager_readings_imager_and_first", "imager_id", "first_id"),
    )
    op.create_table(
        "phantom_scans",
        *_of_a_scan("phantom_scans"),
        sa.Column("received_at", sa.DateTime, nullable=False),
        sa.Column("images", sa.Integer, nullable=False),
        sa.Column("report", sa.Text),
        sa.Column("picture", sa.LargeBinary),
        sa.Column("problem", sa.Text),
        sa.Column("baseline_since", sa.DateTime),
        sa.Column("signed_by", sa.Text),
        sa.Column("signed_at", sa.DateTime),
        sa.Column("note", sa.Text, nullable=False),
        sqlite_autoincrement=True,
    )
