"""Which jobs' files wait for compression. Those of earlier jobs stay as they are."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("uncompressed", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("ix_jobs_uncompressed", "jobs", ["uncompressed"])
