"""The lease on a review that is written after its series has been sent."""

import sqlalchemy as sa
from alembic import op

revision = "0017"
down_revision = "0016"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("review_lease_until", sa.DateTime))
    op.create_index("ix_jobs_review_lease_until", "jobs", ["review_lease_until"])
