"""Where each job's series is meant to go. For earlier jobs that is not known."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("addresses", sa.Text, nullable=False, server_default="{}"))
